# Copy to .gitlab-ci.yml, and add a nightly schedule for the default branch. The
# README beside this file lists the variables. Use fast-forward merges, and give
# the jobs a runner that reaches the hosts and has terraform, git, curl, jq and unzip.
stages: [plan, apply, check]

variables:
  TF_HTTP_ADDRESS: $CI_API_V4_URL/projects/$CI_PROJECT_ID/terraform/state/fleet
  TF_HTTP_LOCK_ADDRESS: $TF_HTTP_ADDRESS/lock
  TF_HTTP_UNLOCK_ADDRESS: $TF_HTTP_ADDRESS/lock
  TF_HTTP_LOCK_METHOD: POST
  TF_HTTP_UNLOCK_METHOD: DELETE
  TF_HTTP_USERNAME: planner
  TF_HTTP_PASSWORD: $PLANNER_TOKEN
  SANDFLEET_SSH_USER: planner
  SANDFLEET_SSH_SUDO: "false"
  SANDFLEET_SSH_PRIVATE_KEY_FILE: $PLANNER_SSH_KEY

default:
  before_script:
    - cd fleet

plan:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - ./pipeline.sh plan plan
    - |
      curl --fail --silent --show-error --output /dev/null --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@plan/summary.md \
        "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
  artifacts:
    paths: [fleet/plan]
    access: developer
    expire_in: 14 days

apply:
  stage: apply
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  environment: fleet
  resource_group: fleet
  variables:
    TF_HTTP_USERNAME: gitlab-ci-token
    TF_HTTP_PASSWORD: $CI_JOB_TOKEN
    SANDFLEET_SSH_USER: ops
    SANDFLEET_SSH_SUDO: "true"
    SANDFLEET_SSH_PRIVATE_KEY_FILE: $OPS_SSH_KEY
  script:
    # Fetch the plan that was reviewed, from the merge request's last pipeline.
    - |
      api() { curl --fail --silent --show-error --location --header "PRIVATE-TOKEN: $PLANNER_TOKEN" "$CI_API_V4_URL/projects/$CI_PROJECT_ID/$1"; }
      request=$(api "repository/commits/$CI_COMMIT_SHA/merge_requests" | jq -e 'map(select(.state == "merged"))[0].iid')
      pipeline=$(api "merge_requests/$request" | jq -e .head_pipeline.id)
      job=$(api "pipelines/$pipeline/jobs?scope=success" | jq -e 'map(select(.name == "plan"))[0].id')
      api "jobs/$job/artifacts" >plan.zip
      unzip -j plan.zip -d plan
    - ./pipeline.sh apply plan
    - ./pipeline.sh gate

nightly:
  stage: check
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: fleet
  script:
    - ./pipeline.sh drift
    - ./pipeline.sh gate
