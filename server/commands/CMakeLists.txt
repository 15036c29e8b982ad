foreach(folder common strings keys collections geo streams connections scripts admin)
  add_subdirectory(${folder})
endforeach()

dewar_layer(server/commands
  USES server/commands/strings server/commands/keys server/commands/collections server/commands/geo
       server/commands/streams server/commands/connections server/commands/scripts server/commands/admin)
