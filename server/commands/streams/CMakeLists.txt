dewar_layer(server/commands/streams USES server/dispatch)
