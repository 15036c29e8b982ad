dewar_layer(server/acl USES server/config LINKS OpenSSL::Crypto)
