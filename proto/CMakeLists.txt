file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(dewar_proto STATIC ${sources})
target_include_directories(dewar_proto PUBLIC ${PROJECT_SOURCE_DIR})
