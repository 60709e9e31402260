# Settings of the Voxhall service. Each flag in `voxhall serve --help` is a key here, with _ for -.
# Apply changes with `systemctl restart voxhall`.
#
# Every user can read this file. Put API keys in api_key_file, and variables such as HF_TOKEN
# and AWS_SECRET_ACCESS_KEY in /etc/voxhall/environment, with mode 600.

model: [en_US-ljspeech-medium]

# Set api_key_file before listening on any other host.
host: 127.0.0.1
port: 8000

# Create it with: install -m 640 -g voxhall /dev/null /etc/voxhall/keys
# api_key_file: /etc/voxhall/keys

# metrics_port: 9090
# wyoming_port: 10200
# log_format: json
