dewar_layer(server/transport USES server/config LINKS PkgConfig::EVENT OpenSSL::SSL)
