dewar_layer(server/commands/collections USES server/commands/common)
