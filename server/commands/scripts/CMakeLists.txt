dewar_layer(server/commands/scripts USES server/lua server/rdb)
