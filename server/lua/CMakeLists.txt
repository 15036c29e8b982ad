dewar_layer(server/lua USES server/dispatch
            LINKS OpenSSL::Crypto ${LUA_CJSON} ${LUA_BITOP} PkgConfig::LUA)
