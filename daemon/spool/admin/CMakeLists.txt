penstock_layer(spool/admin
  SOURCES admin_service.cc blocked_steps.cc comparison.cc delivery_wait.cc directory_check.cc file_commands.cc get.cc jobs.cc
          latecomers.cc name_claims.cc name_snapshot.cc old_names.cc owned_names.cc
          receipt_expiry.cc remaining_uploads.cc reporter.cc
          rights.cc scope.cc step_sweep.cc strict_wait.cc summary.cc survey.cc wait_failures.cc
  USES penstock_spool_view)
