# A CPU head and autoscaling spot GPU workers for Ray's VM launcher.
# Change the lines marked EDIT; docs/clusters.md has the steps.
cluster_name: tune-constraints
auth_mode: token # `ray up` copies your token to the head, and the head to the workers.
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2 # EDIT
  cache_stopped_nodes: true # `ray down` stops the head, and `ray up` wakes it with its disk.

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/tune-constraints:0.1.0 # EDIT
  container_name: tune_constraints
  run_options: ["--ulimit nofile=65536:65536"]
  head_run_options: ["--volume /home/ubuntu/data:/data"]
  worker_run_options: ["--gpus all"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # The head runs the driver and no trials.
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-EDIT # EDIT: Ubuntu with Docker, NVIDIA's driver and container toolkit
      # Every node type must name its group. For one that does not, Ray makes a group that
      # opens SSH to every address, and provider.security_group can only add to its rules.
      SecurityGroupIds: &groups [sg-EDIT] # EDIT
      IamInstanceProfile: {Name: tune-constraints-head} # EDIT
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: false}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      IamInstanceProfile: {Name: tune-constraints-worker} # EDIT
      MetadataOptions: *metadata
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}

# Runs on each VM before the image is pulled. A private registry's login goes here.
initialization_commands:
  - mkdir -p /home/ubuntu/data

# The image has everything. Left out, these would take Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
