GET /healthz: [answers 200, gives text/plain]
GET /metrics: [answers 200, gives text/plain; version=0.0.4; charset=utf-8]
HEAD /healthz: [answers 200, gives text/plain]
HEAD /metrics: [answers 200, gives text/plain; version=0.0.4; charset=utf-8]
