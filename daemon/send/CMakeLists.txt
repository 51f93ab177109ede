penstock_layer(send
  SOURCES connection.cc hello.cc known_storage.cc lanes.cc message_packer.cc peer_check.cc scheduler.cc sender.cc
          source_calls.cc standbys.cc visit.cc
          transfers/bare_request.cc transfers/borrowing.cc transfers/download.cc transfers/question.cc
          transfers/small_file.cc transfers/source_scan.cc transfers/transfer.cc transfers/upload.cc
          transfers/upload_plan.cc
  USES penstock_spool penstock_link penstock_disk
  PRIVATE penstock_wire)
