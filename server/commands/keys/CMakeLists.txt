dewar_layer(server/commands/keys USES server/commands/common server/rdb)
