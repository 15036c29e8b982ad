dewar_layer(server/admin USES server/lua server/net)
