# promtool test rules alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a run that stops moving is stalled, unless it has finished or has no client
    interval: 1m
    input_series:
      - {series: 'headrace_env_steps{run="stuck"}', values: 0+100x5 500x15}
      - {series: 'headrace_updates{run="stuck"}', values: 0+100x5 500x15}
      - {series: 'headrace_finished{run="stuck"}', values: 0x20}
      - {series: 'headrace_env_steps{run="warming-up"}', values: 0+1x20}
      - {series: 'headrace_updates{run="warming-up"}', values: 0x20}
      - {series: 'headrace_finished{run="warming-up"}', values: 0x20}
      - {series: 'headrace_env_steps{run="unvisited"}', values: 500x20}
      - {series: 'headrace_updates{run="unvisited"}', values: 500x20}
      - {series: 'headrace_updates_owed{run="unvisited"}', values: 0x20}
      - {series: 'headrace_finished{run="unvisited"}', values: 0x20}
      - {series: 'headrace_gateway_clients{run="unvisited"}', values: 0x20}
      - {series: 'headrace_services_needed{run="unvisited", role="sampler"}', values: 0x20}
      - {series: 'headrace_env_steps{run="done"}', values: 500x20}
      - {series: 'headrace_updates{run="done"}', values: 500x20}
      - {series: 'headrace_finished{run="done"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: HeadraceRunStalled, exp_alerts: []}
      - eval_time: 11m
        alertname: HeadraceRunStalled
        exp_alerts:
          - exp_labels: {run: stuck, severity: warning}
            exp_annotations: {summary: Run stuck has made no step and no update for 5 minutes.}

  - name: a role is missing when it has fewer services than the run needs, for longer than a restart takes
    interval: 1m
    input_series:
      - {series: 'headrace_services_needed{run="a", role="replay"}', values: 2x20}
      - {series: 'headrace_services_needed{run="a", role="learner"}', values: 1x20}
      - {series: 'headrace_services_needed{run="a", role="sampler"}', values: 1x20}
      - {series: 'headrace_service_info{run="a", role="replay", instance="0"}', values: 1x20}
      - {series: 'headrace_service_info{run="a", role="replay", instance="1"}', values: 1x5 stale}
      - {series: 'headrace_service_info{run="a", role="learner"}', values: 1x5 stale}
      - {series: 'headrace_service_info{run="a", role="sampler"}', values: 1x5 stale 1x13}
      - {series: 'headrace_services_needed{run="done", role="learner"}', values: 1x20}
      - {series: 'headrace_finished{run="done"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 7m, alertname: HeadraceRoleMissing, exp_alerts: []}
      - {eval_time: 9m, alertname: HeadraceNoServices, exp_alerts: []}
      - eval_time: 9m
        alertname: HeadraceRoleMissing
        exp_alerts:
          - exp_labels: {run: a, role: learner, severity: warning}
            exp_annotations: {summary: "Run a has 0 learner services, which is too few."}
          - exp_labels: {run: a, role: replay, severity: warning}
            exp_annotations: {summary: "Run a has 1 replay services, which is too few."}

  - name: the loss of every service is noticed too
    interval: 1m
    input_series:
      - {series: 'headrace_service_info{run="a", role="updater"}', values: 1x5 stale}
    alert_rule_test:
      - eval_time: 9m
        alertname: HeadraceNoServices
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No Headrace service answers.}

  - name: one non-finite gradient raises an alert, which clears by itself
    interval: 1m
    input_series:
      - {series: 'headrace_dropped_total{run="a", reason="non_finite"}', values: 0x5 1x14}
      - {series: 'headrace_dropped_total{run="b", reason="stale"}', values: 0+5x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: HeadraceNonFiniteGradients, exp_alerts: []}
      - eval_time: 7m
        alertname: HeadraceNonFiniteGradients
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: Run a has dropped gradients with a NaN or an infinity. Lower algo.lr, or use preprocess.
      - {eval_time: 15m, alertname: HeadraceNonFiniteGradients, exp_alerts: []}

  - name: a run that diverged before its first scrape raises it too
    interval: 1m
    input_series:
      - {series: 'headrace_dropped_total{run="a", reason="non_finite"}', values: _ 100 100}
    alert_rule_test:
      - eval_time: 2m
        alertname: HeadraceNonFiniteGradients
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: Run a has dropped gradients with a NaN or an infinity. Lower algo.lr, or use preprocess.
