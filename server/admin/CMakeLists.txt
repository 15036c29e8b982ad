dewar_layer(server/admin USES server/replication)
