// What a Session is made of. Each part uses only those before it.
#pragma once

#include "storage/eviction/maintenance.h"
#include "storage/session.h"
#include "storage/transactions/field_expirer.h"
#include "storage/transactions/txn_core.h"

namespace dewar::storage {

struct Session::Parts {
  Parts(Engine& engine, Listener* listener)
      : state(engine),
        keys(state, listener),
        reclaimer(state, keys),
        txn(state, keys, reclaimer),
        maintenance(state, keys, reclaimer),
        field_expirer(txn) {}

  SessionState state;
  IndexOps keys;
  Reclaimer reclaimer;
  TxnCore txn;
  Maintenance maintenance;
  FieldExpirer field_expirer;
};

}  // namespace dewar::storage
