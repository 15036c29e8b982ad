dewar_layer(server/commands/connections USES server/dispatch)
