dewar_layer(server/commands/common USES server/dispatch)
