dewar_layer(server/commands/strings USES server/commands/common)
