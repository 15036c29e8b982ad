dewar_layer(server/commands/admin USES server/admin)
