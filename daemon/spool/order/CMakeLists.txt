penstock_layer(spool/order
  SOURCES barrier_scope.cc barriers.cc removal_order.cc unqueued.cc
  USES penstock_spool_queue)
