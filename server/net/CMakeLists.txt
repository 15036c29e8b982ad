dewar_layer(server/net USES server/dispatch server/transport)
