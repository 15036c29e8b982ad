#pragma once

namespace dewar::server {

// memkind keeps freed pages for ten seconds, which under churn is half of dram-size again. Only the
// variable JEMK_MALLOC_CONF can change that, and memkind reads it before main(). So unless that
// variable already sets the option, this adds it to the user's own and executes the program again.
//
// Call it before anything is read or opened, since a pipe could not be read a second time.
void apply_allocator_options(char** argv);

}  // namespace dewar::server
