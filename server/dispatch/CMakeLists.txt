dewar_layer(server/dispatch USES server/clients server/config server/stats)
# A request passes through most of these files. As one unit, their calls can be inlined.
set_target_properties(dewar_server_dispatch PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
