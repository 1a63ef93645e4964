# Copy to .github/workflows/fleet.yml. The README beside this file lists the
# secrets and variables. Require branches to be up to date before they merge.
# The self-hosted runner needs git, gh and unzip.
name: fleet

on:
  pull_request:
    types: [opened, synchronize, reopened, closed]
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

defaults:
  run:
    working-directory: fleet

env:
  PROVIDER_MIRROR: ${{ vars.PROVIDER_MIRROR }}
  TF_HTTP_ADDRESS: ${{ vars.STATE_ADDRESS }}
  TF_HTTP_LOCK_ADDRESS: ${{ vars.STATE_ADDRESS }}/lock
  TF_HTTP_UNLOCK_ADDRESS: ${{ vars.STATE_ADDRESS }}/lock
  SANDFLEET_SSH_USER: planner
  SANDFLEET_SSH_SUDO: "false"
  SANDFLEET_SSH_PRIVATE_KEY: ${{ secrets.PLANNER_SSH_KEY }}
  TF_HTTP_USERNAME: planner
  TF_HTTP_PASSWORD: ${{ secrets.PLANNER_STATE_PASSWORD }}

jobs:
  plan:
    if: github.event_name == 'pull_request' && github.event.action != 'closed'
    runs-on: self-hosted # it must reach the hosts
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.11.4, terraform_wrapper: false }
      - run: ./pipeline.sh plan "$RUNNER_TEMP/plan"
      - name: Post the summary
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cat "$RUNNER_TEMP/plan/summary.md" >>"$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/plan/summary.md"
      - uses: actions/upload-artifact@v4
        with:
          name: plan
          path: ${{ runner.temp }}/plan
          retention-days: 14

  apply:
    if: github.event.pull_request.merged
    runs-on: self-hosted
    environment: fleet # holds the secrets that can write, and admits only main
    concurrency: fleet
    permissions:
      actions: read
      contents: read
    env:
      SANDFLEET_SSH_USER: ops
      SANDFLEET_SSH_SUDO: "true"
      SANDFLEET_SSH_PRIVATE_KEY: ${{ secrets.OPS_SSH_KEY }}
      TF_HTTP_USERNAME: ops
      TF_HTTP_PASSWORD: ${{ secrets.OPS_STATE_PASSWORD }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.merge_commit_sha }}
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.11.4, terraform_wrapper: false }
      - name: Fetch the plan that was reviewed
        env:
          GH_TOKEN: ${{ github.token }}
          HEAD_SHA: ${{ github.event.pull_request.head.sha }}
        run: |
          run=$(gh run list --workflow fleet.yml --commit "$HEAD_SHA" --status success --limit 1 --json databaseId --jq '.[0].databaseId')
          gh run download "$run" --name plan --dir "$RUNNER_TEMP/plan"
      - run: ./pipeline.sh apply "$RUNNER_TEMP/plan"
      - run: ./pipeline.sh gate

  nightly:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    concurrency: fleet
    steps:
      - uses: actions/checkout@v4
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.11.4, terraform_wrapper: false }
      - run: ./pipeline.sh drift
      - run: ./pipeline.sh gate
