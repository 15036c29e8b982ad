# What `cmake --install` adds to the programs, and the .deb that `cpack` makes of it.

# The configuration files are samples, so that installing never overwrites one in use.
install(FILES conf/dewar.conf conf/dewar-dax.conf conf/60-dewar-dax.rules conf/wait-for-dax.conf
        DESTINATION ${CMAKE_INSTALL_DATADIR}/dewar)
install(DIRECTORY conf/monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/dewar)
install(FILES conf/dewar.service DESTINATION lib/systemd/system)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/dewar)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/dewar RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME dewar)
set(CPACK_PACKAGE_CONTACT "The Dewar project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Redis-protocol cache server that comes back warm")
set(CPACK_PACKAGE_DESCRIPTION
    "Dewar keeps its keys in a file or on persistent memory, and serves them\nat once after a restart or a crash.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
    ${CMAKE_CURRENT_LIST_DIR}/postinst ${CMAKE_CURRENT_LIST_DIR}/prerm ${CMAKE_CURRENT_LIST_DIR}/postrm)
include(CPack)
