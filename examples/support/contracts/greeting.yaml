agent: writer
description: Choose the reply that fits.
outcomes:
  welcome:
    template: >-
      Glad to help. Ask me about a refund, a parcel, a delivery address or our policies.
      很高兴为您服务，退款、物流、地址和政策问题都可以问我。
