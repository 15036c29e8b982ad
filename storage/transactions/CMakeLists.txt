dewar_layer(storage/transactions USES storage/collections)
