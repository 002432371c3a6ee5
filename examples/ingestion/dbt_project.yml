name: crm
profile: crm
flags:
  send_anonymous_usage_stats: false
