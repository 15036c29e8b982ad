dewar_layer(server/commands/geo USES server/dispatch)
