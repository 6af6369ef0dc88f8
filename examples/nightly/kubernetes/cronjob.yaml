apiVersion: batch/v1
kind: CronJob
metadata:
  name: knnscore
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # A retry resumes the run. An invalid job, unusable data or a failed gate needs a person instead.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3, 4]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: knnscore
              image: YOUR_REGISTRY/knnscore:0.2.0
              command: [knnscore, run, "s3://your-bucket/job.toml"]
              envFrom:
                - secretRef: {name: knnscore-aws}
              resources:
                requests: {cpu: "4", memory: 4Gi}
                limits: {memory: 4Gi}
