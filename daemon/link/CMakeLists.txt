find_package(OpenSSL 3 REQUIRED)
# Only the headers: rdma/verbs.cc loads the libraries.
pkg_check_modules(RDMA REQUIRED libibverbs librdmacm)

penstock_layer(link
  SOURCES adapters.cc address.cc attempt.cc bundle.cc dialer.cc endpoint.cc frame.cc handshake.cc key.cc
          listener.cc session.cc tls.cc ways.cc worker_link.cc
          rdma/carrier.cc rdma/cm_id.cc rdma/connection.cc rdma/device.cc rdma/errors.cc rdma/host.cc
          rdma/ports.cc rdma/queue_pair.cc rdma/slow_calls.cc rdma/verbs.cc tcp/carrier.cc tcp/channel.cc
  USES penstock_base
  PRIVATE OpenSSL::SSL ${CMAKE_DL_LIBS})
target_include_directories(penstock_link SYSTEM PUBLIC ${RDMA_INCLUDE_DIRS})
