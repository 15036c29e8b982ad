dewar_layer(server/startup USES server/commands server/upgrade)
