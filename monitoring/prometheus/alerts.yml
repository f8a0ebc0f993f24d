groups:
  - name: headrace
    rules:
      - alert: HeadraceRunStalled
        expr: |
          sum by (run) (changes(headrace_env_steps[2m]) + changes(headrace_updates[2m])) == 0
          and on (run) headrace_finished == 0
          unless on (run) (
            sum by (run) (headrace_gateway_clients) == 0
            and on (run) headrace_services_needed{role="sampler"} == 0
            and on (run) headrace_updates_owed == 0
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} has made no step and no update for 5 minutes.

      - alert: HeadraceRoleMissing
        expr: |
          (
            count by (run, role) (headrace_service_info)
            or 0 * max by (run, role) (headrace_services_needed)
          ) < max by (run, role) (headrace_services_needed)
          unless on (run) headrace_finished == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} has {{ $value }} {{ $labels.role }} services, which is too few.

      - alert: HeadraceNoServices
        expr: absent(headrace_service_info)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No Headrace service answers.

      - alert: HeadraceNonFiniteGradients
        # The second line is for an updater that had dropped some by its first scrape.
        expr: |
          sum by (run) (increase(headrace_dropped_total{reason="non_finite"}[5m])) > 0
          or sum by (run) (headrace_dropped_total{reason="non_finite"} unless headrace_dropped_total offset 5m) > 0
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} has dropped gradients with a NaN or an infinity. Lower algo.lr, or use preprocess.
