# What is known about each provider, from its documentation as of December 2026. An entry has the
# schema of a policy's `providers:` section. Every rule that matches applies, and a later one wins.
# A hint that a provider is not known to accept is left out.

# Lists of rules that several providers refer to.
shared:
  claude: &claude
    # A model that is not listed below is taken to be newer than those that are.
    - {min_tokens: 512, bound_reasoning: true, protect_reasoning: true, rates: {read: 0.1, write: 1.25, write_long: 2}}
    - models: [claude-2*, claude-3*, claude-v2*, claude-instant*, claude-*-4, claude-*-4-*, claude-opus-5, claude-sonnet-5,
        claude-fable-5, claude-mythos-5, claude-mythos-preview]
      bound_reasoning: false
    - {models: [claude-3*, claude-*-4, claude-*-4-*, claude-sonnet-5], min_tokens: 1024}
    - {models: [claude-opus-4-7, claude-mythos-preview], min_tokens: 2048}
    - {models: [claude-opus-4-5, claude-opus-4-6, claude-haiku-4-5], min_tokens: 4096}
    - {models: [claude-*-4-6, claude-*-4-7, claude-*-4-8, claude-*-5, claude-*-5-1, claude-*-5-5], window: 1000000}
    - {models: [claude-opus-4-5, claude-sonnet-4-5, claude-haiku-4-5], window: 200000}
    - {models: [claude-fable-5-2], price: {input: 8, output: 40}, rates: {read: 0.025}}
    - {models: [claude-fable-5-1], price: {input: 10, output: 50}, rates: {read: 0.025}}
    - {models: [claude-opus-5-5], price: {input: 4, output: 20}, rates: {read: 0.05}}
    - {models: [claude-sonnet-5-5], price: {input: 2, output: 10}, rates: {read: 0.05}}
    - {models: [claude-opus-4-5, claude-opus-4-6, claude-opus-4-7, claude-opus-4-8, claude-opus-5], price: {input: 5, output: 25}}
    - {models: [claude-sonnet-5], price: {input: 2, output: 10}}
    - {models: [claude-sonnet-4-6], price: {input: 3, output: 15}}
    - {models: [claude-haiku-4-5], price: {input: 1, output: 5}}
    - {models: [claude-haiku-5-5], price: {input: 0.10, output: 0.50, tier_above: 100000, tier_input: 5, tier_output: 5}}

  # Claude on a cloud platform. Models before 4 and opaque ids get no markers: some answer 403.
  hosted-claude: &hosted-claude
    - {models: [claude-*], rules: *claude}
    - models: [claude-opus-*, claude-sonnet-*, claude-haiku-*, claude-fable-*, claude-mythos-*]
      rules:
        - {formats: [anthropic], marker: cache_control, mark_tools: true, long_ttl: 1h}
        - {formats: [converse], marker: cachePoint, mark_tools: true, long_ttl: 1h}
        - {models: [claude-*-4, claude-*-4-0, claude-*-4-1], long_ttl: 0s}

  gpt: &gpt
    - {implicit: true, min_tokens: 1024, protect_reasoning: true}
    - {models: [gpt-5*], rates: {read: 0.1}}
    - {models: [gpt-5.4, gpt-5.5], window: 1050000}
    - {models: [gpt-5.6, gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna, gpt-6-astra, gpt-6-sol, gpt-6-luna, gpt-6.1-sol], window: 922000}
    - models: &gpt-with-breakpoints [gpt-5.6*, gpt-5.7*, gpt-5.8*, gpt-5.9*, gpt-6*]
      implicit_ttl: 30m
      short_ttl: 30m
      rates: {read: 0.1, write: 1.25, write_long: 2.5, implicit_write: 1.25}
      rules:
        - {formats: [responses], bound_reasoning: true}
    - {models: [gpt-6.1-sol], rates: {read: 0.05}}
    - models: [gpt-6.2-astra]
      price: {input: 8, output: 40, tier_above: 272000, tier_input: 2, tier_output: 1.5}
      rates: {read: 0.05}
    - models: [gpt-6.2-sol]
      price: {input: 2, output: 10, tier_above: 272000, tier_input: 2, tier_output: 1.5}
      rates: {read: 0.05}
    - models: [gpt-6.1-terra]
      price: {input: 1, output: 5, tier_above: 272000, tier_input: 2, tier_output: 1.5}
      rates: {read: 0.05}

  gemini: &gemini
    - {implicit: true, min_tokens: 4096, protect_reasoning: true}
    - {models: [gemini-2.5*], min_tokens: 2048}
    - {models: [gemini-*-flash, gemini-*-flash-lite, gemini-2.5-pro, gemini-4-argon, gemini-4-hydrogen], window: 1048576}
    - {models: [gemini-4-argon], price: {input: 4, output: 20}, rates: {read: 0.05}}
    - {models: [gemini-4-hydrogen], price: {input: 1.50, output: 7.50}, rates: {read: 0.05}}

  # These need their reasoning back whole, whoever hosts them.
  whole-reasoning: &whole-reasoning
    - {models: [kimi*, moonshot*, glm*, minimax*], protect_reasoning: true}

providers:
  anthropic:
    hosts: [api.anthropic.com]
    upstream: https://api.anthropic.com
    reads_attribution: true
    rules:
      - rules: *claude
      - formats: [anthropic]
        marker: cache_control
        mark_tools: true
        long_ttl: 1h
        rules:
          - models: [claude-opus-4-8, claude-opus-5*, claude-fable-5*, claude-mythos-5*, claude-sonnet-5-5, claude-haiku-5-5]
            system_messages: true
            tool_changes: true

  openai:
    hosts: [api.openai.com, "*.api.openai.com"]
    upstream: https://api.openai.com
    refuse_websocket: ["*/responses"]
    rules:
      - rules: *gpt
      - {formats: [chat], ask_usage: true}
      - formats: [chat, responses]
        cache_key: true
        system_messages: true
        rules:
          # Here the key no longer helps routing, and the automatic breakpoint takes one of four slots.
          - models: *gpt-with-breakpoints
            cache_key: false
            marker: prompt_cache_breakpoint
            max_markers: 3
            promote: true
            rules:
              - {formats: [responses], long_ttl: 12h, tool_changes: true}

  azure:
    telemetry_name: azure.ai.openai
    hosts: ["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com"]
    rules:
      - {formats: [chat, responses], rules: *gpt}
      - {formats: [anthropic], rules: *hosted-claude}

  deepseek:
    hosts: [api.deepseek.com]
    upstream: https://api.deepseek.com
    implicit: true
    implicit_ttl: 2h
    rules:
      - {models: [deepseek-flash, deepseek-v4-*], window: 1000000}
      # Peak prices; off-peak hours cost half.
      - {models: [deepseek-flash], price: {input: 0.30, output: 1.20}, rates: {read: 0.02}}
      - {models: [deepseek-v4-pro], price: {input: 1.32, output: 3.96}, rates: {read: 0.033}}

  bailian:
    hosts: [dashscope.aliyuncs.com, "dashscope-*.aliyuncs.com", "*.dashscope.aliyuncs.com", "*.maas.aliyuncs.com"]
    upstream: https://dashscope.aliyuncs.com
    implicit: true
    min_tokens: 1024
    rates: {implicit_read: 0.2}
    rules:
      - {formats: [chat], ask_usage: true}
      - formats: [chat, anthropic]
        models: [qwen*, kimi-k3, kimi-k3.1-pro]
        marker: cache_control
        promote: true
        rates: {read: 0.1}
        rules:
          - {models: [qwen4*, kimi-*], long_ttl: 1h}
      # The Singapore price.
      - {models: [qwen4-max], price: {input: 1.50, output: 4.50}, rates: {read: 0.05, implicit_read: 0.05}}
      - rules: *whole-reasoning

  gemini:
    telemetry_name: gcp.gemini
    hosts: [generativelanguage.googleapis.com]
    upstream: https://generativelanguage.googleapis.com
    rules: *gemini

  bedrock:
    telemetry_name: aws.bedrock
    hosts: ["bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com",
      "*.bedrock-runtime.*.vpce.amazonaws.com", "bedrock-mantle.*.api.aws"]
    # An opaque id may stand for a model that binds its reasoning.
    bound_reasoning: true
    protect_reasoning: true
    rules: *hosted-claude

  vertex:
    telemetry_name: gcp.vertex_ai
    hosts: [aiplatform.googleapis.com, "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"]
    rules:
      - {models: [gemini-*], rules: *gemini}
      - {formats: [anthropic], rules: *hosted-claude}
      - rules: *whole-reasoning

  openrouter:
    hosts: [openrouter.ai, "*.openrouter.ai"]
    upstream: https://openrouter.ai
    implicit: true
    rules:
      - {formats: [chat, responses], cache_key: true}
      - {models: [openai/*], rules: *gpt}
      - {models: [gemini-*], rules: *gemini}
      - models: [claude-*]
        implicit: false
        rules:
          - rules: *claude
          # No long TTL: it is dropped on the way to some hosts.
          - {formats: [chat, anthropic], marker: cache_control, promote: true}
          - {formats: [anthropic], mark_tools: true}
      - rules: *whole-reasoning

  kimi:
    telemetry_name: moonshot_ai
    hosts: [api.moonshot.ai, api.moonshot.cn, api.kimi.com]
    upstream: https://api.moonshot.ai
    implicit: true
    protect_reasoning: true
    rules:
      - {models: [kimi-k3*], rates: {read: 0.1, write_long: 2}}
      - {models: [kimi-k3.1-pro], price: {input: 2, output: 10}}

  glm:
    hosts: [api.z.ai, open.bigmodel.cn]
    upstream: https://api.z.ai
    implicit: true
    protect_reasoning: true
    rules:
      - {models: [glm-5.3-flashx], price: {input: 0.37, output: 1.25}, rates: {read: 0.2}}

  minimax:
    hosts: [api.minimax.io, api.minimaxi.com]
    upstream: https://api.minimax.io
    implicit: true
    protect_reasoning: true
    rules:
      - {models: [minimax-m3], price: {input: 0.30, output: 1.20}, rates: {read: 0.2}}

  # These keep a prefix until they need the memory.
  vllm: &self-hosted
    implicit: true
    implicit_ttl: 1h
    rules:
      - {formats: [chat], ask_usage: true}
  sglang: *self-hosted
  llama.cpp: *self-hosted

  generic: {}
