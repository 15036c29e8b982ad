dewar_layer(server/base USES proto storage/base LINKS fmt::fmt spdlog::spdlog)
target_compile_definitions(dewar_server_base PUBLIC DEWAR_VERSION="${PROJECT_VERSION}")
