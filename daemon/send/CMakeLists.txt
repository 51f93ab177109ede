penstock_layer(send
  SOURCES connection.cc hello.cc lanes.cc message_packer.cc scheduler.cc sender.cc source_calls.cc
          transfers/bare_request.cc transfers/borrowing.cc transfers/download.cc transfers/small_file.cc
          transfers/survey.cc transfers/transfer.cc transfers/upload.cc transfers/upload_plan.cc
  USES penstock_spool penstock_link penstock_disk
  PRIVATE penstock_wire)
