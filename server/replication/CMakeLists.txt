dewar_layer(server/replication USES server/lua server/net server/rdb)
