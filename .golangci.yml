version: "2"

run:
  build-tags: [integration, outside, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck # Kafka's timeouts arrive as integer milliseconds
    - errorlint
    - exhaustive
    - fatcontext
    - forbidigo
    - gochecknoinits
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - sloglint
    - unconvert
    - usetesting
  settings:
    depguard:
      rules:
        # Layers, which share record, metrics and four small packages of plumbing. Tests may import upward, to wire real parts together.
        record:
          files: ["**/internal/record/**", "!$test"]
          list-mode: lax
          allow: [github.com/varvelog/varve/internal/record]
          deny:
            - { pkg: github.com/varvelog/varve, desc: the record format depends on nothing else }
        metadata:
          files: ["${base-path}/metadata/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base/bufpool
            - github.com/varvelog/varve/base/tasks
            - github.com/varvelog/varve/base/metrics
            - github.com/varvelog/varve/base/outage
            - github.com/varvelog/varve/base/record
            - github.com/varvelog/varve/base/wake
            - github.com/varvelog/varve/metadata
          deny:
            - { pkg: github.com/varvelog/varve, desc: metadata is the lowest layer }
        tiering:
          files: ["${base-path}/tiering/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base/bufpool
            - github.com/varvelog/varve/base/tasks
            - github.com/varvelog/varve/base/metrics
            - github.com/varvelog/varve/base/outage
            - github.com/varvelog/varve/base/record
            - github.com/varvelog/varve/base/wake
            - github.com/varvelog/varve/metadata
            - github.com/varvelog/varve/tiering
          deny:
            - { pkg: github.com/varvelog/varve, desc: tiering stands on metadata alone }
        compaction:
          files: ["${base-path}/compaction/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/compaction
            - github.com/varvelog/varve/base/memory
            - github.com/varvelog/varve/base/bufpool
            - github.com/varvelog/varve/base/tasks
            - github.com/varvelog/varve/base/metrics
            - github.com/varvelog/varve/base/outage
            - github.com/varvelog/varve/base/record
            - github.com/varvelog/varve/base/wake
            - github.com/varvelog/varve/metadata
            - github.com/varvelog/varve/tiering
          deny:
            - { pkg: github.com/varvelog/varve, desc: compaction stands on tiering and metadata alone }
        gateway:
          files: ["${base-path}/gateway/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/gateway
            - github.com/varvelog/varve/base/memory
            - github.com/varvelog/varve/base/lag
            - github.com/varvelog/varve/base/bufpool
            - github.com/varvelog/varve/base/tasks
            - github.com/varvelog/varve/base/metrics
            - github.com/varvelog/varve/base/outage
            - github.com/varvelog/varve/base/record
            - github.com/varvelog/varve/base/wake
            - github.com/varvelog/varve/metadata
            - github.com/varvelog/varve/tiering
          deny:
            - { pkg: github.com/varvelog/varve, desc: gateway stands on tiering and metadata alone }
        console:
          files: ["**/internal/console/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/gateway$
            - github.com/varvelog/varve/base/quantity
            - github.com/varvelog/varve/base/record$
            - github.com/varvelog/varve/metadata$
          deny:
            - { pkg: github.com/varvelog/varve, desc: the console stands on gateway and metadata alone }
        broker:
          files: ["**/internal/broker/**", "!$test", "!**/*test/*.go"]
          deny:
            - { pkg: github.com/varvelog/varve/cmd, desc: the command line calls the broker }
            - { pkg: github.com/varvelog/varve/internal/client, desc: the command line calls the broker }
            - { pkg: github.com/urfave/cli, desc: flags belong to the command line }
        test-code:
          files: ["$all", "!$test", "!**/*test/*.go", "!${base-path}/test/**", "!**/internal/testkit/**"]
          deny:
            - { pkg: github.com/varvelog/varve/internal/testkit, desc: only tests use the test kit }
            - { pkg: github.com/varvelog/varve/test, desc: only tests use the suites' code }

        # Each outside system is known to one folder.
        sql:
          files: ["$all", "!$test", "!${base-path}/metadata/**", "!${base-path}/test/**", "!**/internal/testkit/**"]
          deny:
            - { pkg: database/sql, desc: only metadata knows SQL }
            - { pkg: github.com/jackc, desc: only metadata knows SQL }
            - { pkg: github.com/pressly/goose, desc: only metadata knows SQL }
        s3:
          files: ["$all", "!$test", "!**/tiering/bucket/driver_*.go", "!${base-path}/test/**"]
          deny:
            - { pkg: github.com/aws, desc: only the bucket drivers know an S3 SDK }
            - { pkg: github.com/minio/minio-go, desc: only the bucket drivers know an S3 SDK }
        kafka:
          files:
            - $all
            - "!$test"
            - "!${base-path}/gateway/**"
            - "!${base-path}/cmd/**"
            - "!${base-path}/test/**"
            - "!**/internal/bench/**"
            - "!**/internal/client/**"
            - "!**/internal/testkit/**"
            - "!**/*test/*.go"
          deny:
            - { pkg: github.com/IBM/sarama, desc: only gateway and the command line know Kafka's requests }
            - { pkg: github.com/segmentio/kafka-go, desc: only gateway and the command line know Kafka's requests }
            - { pkg: github.com/twmb/franz-go, desc: only gateway and the command line know Kafka's requests }
        cgo:
          deny:
            - { pkg: C$, desc: the binary is pure Go }
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: pure code takes now as an argument
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allow-types-before: "*testing.T,*testing.B,testing.TB" }]
        - name: deep-exit
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
    sloglint:
      no-global: all
      static-msg: true
      key-naming-case: snake
  exclusions:
    generated: lax
    rules:
      - linters: [forbidigo] # the pure code
        path-except: ^(gateway/group/|compaction/plan|internal/record/)
      - linters: [forbidigo]
        path: _test\.go$
      - linters: [errcheck]
        path: _test\.go$
        text: Close

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/varvelog/varve]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
