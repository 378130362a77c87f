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
    - lll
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
        # A top-level folder imports only those below it, as docs/internals/code.md lists them. Tests and their helpers
        # may import upward, to put real parts together.
        base:
          files: ["${base-path}/base/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base
          deny:
            - { pkg: github.com/varvelog/varve, desc: base imports no other folder }
        metadata:
          files: ["${base-path}/metadata/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base
            - github.com/varvelog/varve/metadata
          deny:
            - { pkg: github.com/varvelog/varve, desc: metadata imports only base }
        tiering:
          files: ["${base-path}/tiering/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base
            - github.com/varvelog/varve/metadata
            - github.com/varvelog/varve/tiering
          deny:
            - { pkg: github.com/varvelog/varve, desc: tiering imports only metadata and base }
        compaction:
          files: ["${base-path}/compaction/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base
            - github.com/varvelog/varve/metadata
            - github.com/varvelog/varve/tiering
            - github.com/varvelog/varve/compaction
          deny:
            - { pkg: github.com/varvelog/varve, desc: "compaction imports only tiering, metadata and base" }
        gateway:
          files: ["${base-path}/gateway/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base
            - github.com/varvelog/varve/metadata
            - github.com/varvelog/varve/tiering
            - github.com/varvelog/varve/gateway
          deny:
            - { pkg: github.com/varvelog/varve, desc: "gateway imports only tiering, metadata and base" }
        main:
          files: ["${base-path}/cmd/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/internal/cli
          deny:
            - { pkg: github.com/varvelog/varve, desc: main only starts the command line }

        # Lines inside the folders.
        record:
          files: ["${base-path}/base/record/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base/record
          deny:
            - { pkg: github.com/varvelog/varve, desc: the record format depends on nothing else }
        pure:
          files:
            - ${base-path}/metadata/model/**
            - ${base-path}/metadata/access/**
            - ${base-path}/metadata/topicconfig/**
            - ${base-path}/tiering/segment/**
            - ${base-path}/tiering/producers/**
            - ${base-path}/compaction/plan/**
            - ${base-path}/gateway/group/**
            - "!$test"
          deny:
            - { pkg: github.com/jackc, desc: this code needs no database }
            - { pkg: github.com/varvelog/varve/metadata$, desc: "this code needs no database, so import metadata/model" }
        without-leader:
          files: ["${base-path}/tiering/*/**", "${base-path}/compaction/**", "${base-path}/internal/recovery/**", "!$test"]
          deny:
            - { pkg: github.com/varvelog/varve/tiering$, desc: this code works without a leader's Log }
        handlers:
          files: ["${base-path}/gateway/*/**", "!$test"]
          deny:
            - { pkg: github.com/varvelog/varve/gateway$, desc: "a part is given what it uses, and not the server" }
        console:
          files: ["${base-path}/internal/console/**", "!$test", "!**/*test/*.go"]
          list-mode: lax
          allow:
            - github.com/varvelog/varve/base
            - github.com/varvelog/varve/gateway/auth
            - github.com/varvelog/varve/gateway/inspect
            - github.com/varvelog/varve/metadata/access
            - github.com/varvelog/varve/metadata/model
          deny:
            - { pkg: github.com/varvelog/varve, desc: the console sees the cluster only through gateway/inspect }
        below-the-command-line:
          files: ["${base-path}/internal/broker/**", "${base-path}/internal/recovery/**", "!$test", "!**/*test/*.go"]
          deny:
            - { pkg: github.com/varvelog/varve/internal/cli$, desc: the command line calls this code }
            - { pkg: github.com/varvelog/varve/internal/client, desc: the command line calls this code }
            - { pkg: github.com/urfave/cli, desc: flags belong to the command line }
        test-code:
          files: ["$all", "!$test", "!**/*test/*.go", "!${base-path}/test/**", "!${base-path}/base/testkit/**", "!**/brokertest/**"]
          deny:
            - { pkg: github.com/varvelog/varve/base/testkit, desc: only tests use the test kit }
            - { pkg: github.com/varvelog/varve/test, desc: only tests use the suites' code }

        # Each outside system is known to one folder.
        sql:
          files: ["$all", "!$test", "!${base-path}/metadata/**", "!${base-path}/test/**", "!${base-path}/base/testkit/**", "!**/brokertest/**"]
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
            - "!${base-path}/internal/cli/**"
            - "!${base-path}/test/**"
            - "!**/internal/bench/**"
            - "!**/internal/client/**"
            - "!**/brokertest/**"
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
    lll:
      line-length: 120
      tab-width: 4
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
        path-except: ^(gateway/group/|compaction/plan/|base/record/)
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
