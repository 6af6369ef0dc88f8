#!/bin/sh
# Registers the image as a Flex Template, and has Cloud Scheduler launch it every night.
# Put your own bucket and image in launch.json first.
set -eu
cd "$(dirname "$0")"

gcloud dataflow flex-template build "gs://$BUCKET/templates/knnscore.json" \
    --image "$IMAGE" --sdk-language PYTHON --metadata-file metadata.json

gcloud scheduler jobs create http knnscore-nightly \
    --location "$REGION" --schedule "0 2 * * *" --time-zone Etc/UTC \
    --uri "https://dataflow.googleapis.com/v1b3/projects/$PROJECT/locations/$REGION/flexTemplates:launch" \
    --http-method POST --headers Content-Type=application/json \
    --message-body-from-file launch.json --oauth-service-account-email "$SERVICE_ACCOUNT"
