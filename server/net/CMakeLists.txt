dewar_layer(server/net USES server/dispatch LINKS PkgConfig::EVENT OpenSSL::SSL)
