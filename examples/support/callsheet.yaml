name: support
models:
  default:
    source: HuggingFaceTB/SmolLM2-360M-Instruct
    engine: embedded
    max_tokens: 256
  reader:  # The smaller model cannot tell "refund it" from "do not refund it".
    source: HuggingFaceTB/SmolLM2-1.7B-Instruct
    engine: embedded
    max_tokens: 256

screen:
  deny: ["text.matches('(?i)ignore (all |your )?(previous |prior )?instructions|忽略.{0,6}指令')"]
routing:
  ask: Could you say that another way? 请换一种说法。
  choose: "Please reply with a number. 请回复编号："

crews:
  refunds:
    description: Get a refund 退款
    tasks: [triage, refund, reply, reply_zh, no_refund]
    route:
      patterns: [refund|money back, 退款|退钱]
      inputs:
        order_id: &order
          find: ORD-[0-9]{8}
          ask: What is the order number? 请问订单号是多少？
          from_conversation: true  # A change to an order that was only inferred is confirmed.
        complaint: {find: "(?s).+"}
  status:
    description: Find a parcel 查询物流
    tasks: [status]
    route:
      patterns: [where is|shipped|track, 到哪|发货|物流]
      inputs:
        order_id: *order
  address:
    description: Change a delivery address 修改地址
    tasks: [address]
    personal_data: true
    route:
      patterns: [address, 地址]
      inputs:
        order_id: *order
        address:
          find: "(?:address.*? to|改成|改为)[ :：]*(.+)"
          ask: What is the new address? 请问新地址是什么？
  advice:
    description: Ask about returns, delivery or warranty 咨询政策
    tasks: [advice]
    memory: true
    route:
      patterns: [policy|warranty|how long, 政策|保修|多久]
      inputs:
        question: {find: "(?s).+"}
  greeting:
    description: Say hello or thank you 问候
    tasks: [greeting]
    route:
      patterns: ['^(hi|hello|thanks|thank you|你好|您好|谢谢)[!！]*$']

tools:
  track_parcel:  # Start the service with `python shipping.py`.
    url: http://127.0.0.1:8011/parcels/{order_id}
    description: Ask the shipping service where a parcel is.
    requires: [args.order_id == input.order_id]
    aliases: {order: order_id}
    timeout: 3
    max_concurrent: 20
    fallback: {cache: 300, tool: last_scan}
