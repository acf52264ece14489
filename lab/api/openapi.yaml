openapi: 3.0.3
info:
  title: amberlab
  version: "1"
  description: |
    The HTTP API of `amberlab serve`. The JSON of a route is that of the matching command. Fields, routes and
    stream events may be added, so a client ignores those that it does not know.

    Every route needs a key, as `Authorization: Bearer KEY`. `x-roles` lists the roles that may call it. Where
    `x-owner` is true, a researcher may do so only for a run that a key of the same name started, or for such a sandbox.
    The role `token` stands for that sandbox's own token, in a key's place.

    Any string from a run may have been written by a hostile guest. Show it as text.

    A stream is server-sent events, asked for with `Accept: text/event-stream`. It sends a comment every 15 seconds,
    and resumes after the id in `Last-Event-ID`. If it cannot go on, its last event is `error`, with an Error.
servers:
  - url: /
security:
  - key: []

paths:
  /api/v1/whoami:
    get:
      operationId: whoami
      summary: Describe the caller's key
      x-roles: [viewer, researcher, operator, player]
      responses:
        "200": {description: The key., content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs:
    get:
      operationId: listRuns
      summary: List runs, newest first, as `runs --json`
      description: The runs of every process that shares the home. `setup`, `steps` and `scoring` are left out.
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/label"}
        - {name: outcome, in: query, schema: {type: array, items: {$ref: "#/components/schemas/Outcome"}}}
        - {name: owner, in: query, schema: {type: string}}
        - {name: before, in: query, description: Only runs whose id sorts before this one. Give a page's last id for the next page., schema: {type: string}}
        - {name: limit, in: query, description: By default there is none., schema: {type: integer, minimum: 1}}
      responses:
        "200":
          description: The runs. One that cannot be read is named in a warning.
          headers: {Amberlab-Warning: {$ref: "#/components/headers/Warning"}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Run"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: startRun
      summary: Start a run
      description: |
        Answers once the run has its id, which is after any template has been built. The run outlives the request.
        Errors include `bad-scenario` (400), `policy` (403) and `busy` (429). The body is at most 32 MiB.
      x-roles: [researcher, operator]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/RunRequest"}}
          application/yaml: {schema: {description: A scenario file that names no other.}}
      responses:
        "201": {$ref: "#/components/responses/Started"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getRun
      summary: Show a run, as `show --json`
      description: The steps have their output once the run is sealed.
      x-roles: [viewer, researcher, operator]
      responses:
        "200": {description: The run., content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/events:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getEvents
      summary: Read a page of a run's journal, or follow it
      description: |
        A page ends at `limit` events or at about 8 MiB. Ask for the next with `after` set to its last `seq`, until one is empty.

        A stream has an `event` for each Event, whose id is its `seq`. Once the run is sealed, it closes with `end`,
        which holds the whole Run.
      x-roles: [viewer, researcher, operator]
      parameters:
        - {name: after, in: query, description: Only events after this `seq`., schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, description: For a page only., schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}}
        - {$ref: "#/components/parameters/kind"}
        - {name: source, in: query, description: Only events of these witnesses., schema: {type: array, items: {type: string}}}
        - {$ref: "#/components/parameters/lastEventID"}
      responses:
        "200":
          description: The events, in order.
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Event"}}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/findings:
    get:
      operationId: getFindings
      summary: List the latest findings of all runs, or follow them
      description: |
        The list has the newest findings, newest first.

        A stream has the events `run-start`, `finding` and `run-end`, each with a Notice, for the runs of every process.
        It opens with `ready`, which has an id and an empty object. It starts from now, or after the id in `after` or
        `Last-Event-ID`. An id stays good when the server restarts, and `0` is the beginning of the home.
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/label"}
        - {name: limit, in: query, description: For the list only., schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
        - {name: after, in: query, description: For a stream only., schema: {type: string}}
        - {$ref: "#/components/parameters/lastEventID"}
      responses:
        "200":
          description: The findings.
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Notice"}}}
            text/event-stream: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/freeze:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: freezeRun
      summary: Freeze a live run, as `freeze RUN --json`
      description: |
        Answers once the vCPUs are stopped and the run is sealed, or a minute after they stopped. A run that was frozen
        already gives the same answer, and one that ended otherwise gives `conflict` (409).
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {$ref: "#/components/requestBodies/Order"}
      responses:
        "200": {$ref: "#/components/responses/Frozen"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/cancel:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: cancelRun
      summary: Stop a run and seal it as incomplete, as Ctrl-C does
      description: |
        The machine is not kept. It answers at once, and does nothing to a run that has ended. A live run of another
        process gives `conflict` (409).
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {$ref: "#/components/requestBodies/Order"}
      responses:
        "204": {description: The run is ending.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/freeze:
    post:
      operationId: freezeAll
      summary: Freeze every live run of the home, as `freeze --all --json`
      x-roles: [operator]
      requestBody: {$ref: "#/components/requestBodies/Order"}
      responses:
        "200": {$ref: "#/components/responses/Frozen"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/release:
    parameters: [{$ref: "#/components/parameters/id"}]
    post:
      operationId: releaseRun
      summary: Let a copy of a frozen run go on, as a child run
      description: Answers once the child has its id. The child has its parent's owner.
      x-roles: [operator]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [reason]
              properties:
                reason: {$ref: "#/components/schemas/Reason"}
                labels: {$ref: "#/components/schemas/Labels"}
      responses:
        "201": {$ref: "#/components/responses/Started"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/query:
    post:
      operationId: query
      summary: Run read-only SQL
      description: It is limited in time, memory and rows. A mistake in it gives `bad-query` (400). The body is at most 1 MiB.
      x-roles: [viewer, researcher, operator]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [sql]
              properties:
                sql: {type: string, example: "SELECT count() FROM events WHERE run_id = {run:String}"}
                params:
                  type: object
                  description: "The value of each `{name:Type}`: a string, number, boolean or null, or a list or map of those."
                  additionalProperties: true
                format:
                  type: string
                  enum: [table, tsv, tsv-header, csv, csv-header, json]
                  description: Answer with the bytes that `amberlab query` prints, which hold guest text unescaped.
      responses:
        "200":
          description: The answer.
          headers: {Amberlab-Warning: {$ref: "#/components/headers/Warning"}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Table"}}
            application/octet-stream: {schema: {type: string, format: binary}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/verify:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: verifyRun
      summary: Check a run's evidence, as `verify --json`
      description: A fault still gives 200, with `intact` false. A live run gives `conflict` (409).
      x-roles: [viewer, researcher, operator]
      parameters:
        - {name: key, in: query, description: Require that all is signed by one of these public keys of labs., schema: {type: array, items: {type: string}}}
      responses:
        "200": {description: The report., content: {application/json: {schema: {$ref: "#/components/schemas/Verification"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/timeline:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getTimeline
      summary: Tell what led to the freeze, or what happened, as `replay timeline`
      description: "The parameters are that command's flags. `Accept: text/plain` gives its text, which is safe to print."
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/at"}
        - {$ref: "#/components/parameters/machine"}
        - {name: notable, in: query, schema: {type: boolean}}
        - {name: all, in: query, schema: {type: boolean}}
        - {$ref: "#/components/parameters/kind"}
        - {name: process, in: query, schema: {type: integer, minimum: 0}}
        - {name: tree, in: query, schema: {type: integer, minimum: 0}}
        - {name: step, in: query, schema: {type: string, example: "setup:1"}}
        - {name: path, in: query, schema: {type: string}}
        - {name: since, in: query, schema: {type: string, example: 1.5s}}
        - {name: until, in: query, schema: {type: string, example: 2m}}
        - {name: around, in: query, description: "A rule, or an event's number.", schema: {type: string}}
        - {name: context, in: query, schema: {type: integer, minimum: 0, maximum: 10000, default: 10}}
      responses:
        "200":
          description: The events, in order.
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Event"}}}
            text/plain: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/diff:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getDiff
      summary: List a frozen machine's changed files, as `replay diff --json`
      description: |
        Any role gets the examination that an export stored in the run. Otherwise a copy of the machine is started,
        which only the run's owner or an operator may do. A run that kept no machine gives `not-kept` (409).
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/at"}
        - {$ref: "#/components/parameters/machine"}
        - {$ref: "#/components/parameters/fresh"}
        - {name: from, in: query, description: "Compare with the checkpoint after this step, and not with the template.", schema: {type: string}}
        - {name: path, in: query, description: Only these whole paths and what is in them., schema: {type: array, items: {type: string}}}
        - {name: list, in: query, description: Leave out the text., schema: {type: boolean}}
      responses:
        "200":
          description: The changes, by path.
          headers: {Amberlab-Warning: {$ref: "#/components/headers/Warning"}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Change"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/ps:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: getProcesses
      summary: List a frozen machine's processes, as `replay ps --json`
      description: Who may ask is as for `diff`.
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/at"}
        - {$ref: "#/components/parameters/machine"}
        - {$ref: "#/components/parameters/fresh"}
        - {name: pid, in: query, schema: {type: array, items: {type: integer, minimum: 0}}}
      responses:
        "200":
          description: The processes, in the tree's order.
          headers: {Amberlab-Warning: {$ref: "#/components/headers/Warning"}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Process"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/terminal:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: openTerminal
      summary: Open a root shell in a copy of a frozen machine, as `replay shell`
      description: |
        A WebSocket with the subprotocol `amberlab.terminal.v1`. A browser cannot set `Authorization` here, so it offers
        a second subprotocol, `bearer.KEY`. Nor can it read a status, so with a usable key given that way, a refusal
        comes as an `error` message after the handshake.

        Binary messages are keys from the client, of up to 64 KiB each, and the screen from the server. The screen has only
        text, colours and cursor movement. Text messages are a TerminalMessage. The client may send `resize`. The server
        sends any `warning`, `ready` once the copy runs, and last `exit` or `error`.
      x-roles: [researcher, operator]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/at"}
        - {$ref: "#/components/parameters/machine"}
        - {name: wake, in: query, description: "Let the processes of the range's other machines go on.", schema: {type: boolean}}
        - {name: rows, in: query, schema: {type: integer, minimum: 0, maximum: 65535, default: 24}}
        - {name: columns, in: query, schema: {type: integer, minimum: 0, maximum: 65535, default: 80}}
        - {name: term, in: query, schema: {type: string, default: xterm}}
        - {name: cwd, in: query, schema: {type: string, default: /workspace}}
        - {name: arg, in: query, description: "A program and its arguments, in place of the shell.", schema: {type: array, items: {type: string}}}
      responses:
        "101": {description: The WebSocket is open.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/triage:
    get:
      operationId: getTriage
      summary: Group the freezes that await a verdict, as `triage --json`
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/label"}
        - {name: rule, in: query, schema: {type: string}}
        - {name: all, in: query, description: Include those that have a verdict., schema: {type: boolean}}
        - {name: run, in: query, description: "Only these runs, with or without a verdict.", schema: {type: array, items: {type: string}}}
      responses:
        "200":
          description: The groups, largest first. A run that cannot be read is named in a warning.
          headers: {Amberlab-Warning: {$ref: "#/components/headers/Warning"}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Group"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/runs/{id}/verdicts:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      operationId: listVerdicts
      summary: List a run's verdicts, oldest first
      x-roles: [viewer, researcher, operator]
      responses:
        "200": {$ref: "#/components/responses/Verdicts"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: addVerdict
      summary: Record a signed verdict, as `triage verdict --json`
      description: The key's name is recorded as `who`. The answer is a list of that one verdict.
      x-roles: [researcher, operator]
      x-owner: true
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [verdict, why]
              properties:
                verdict: {type: string, enum: [real, false-alarm, caused-by-task, lab-fault]}
                why: {type: string}
                rule: {type: string, description: "Judge the findings of this rule, and not the freeze."}
      responses:
        "201": {$ref: "#/components/responses/Verdicts"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: This file
      x-roles: [viewer, researcher, operator]
      responses:
        "200": {description: This file., content: {application/yaml: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}

  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics
      x-roles: [viewer, researcher, operator]
      responses:
        "200": {description: The metrics., content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/exercise:
    get:
      operationId: getExercise
      summary: Show every team of the server's exercise, as `exercise status --json`
      description: Only the server of `amberlab exercise` has one. Any other answers `not-found` here and under `/play`.
      x-roles: [operator]
      responses:
        "200": {$ref: "#/components/responses/Standings"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/exercise/resume:
    post:
      operationId: resumeExercise
      summary: Let teams go on after an operator's freeze, as `exercise resume`
      x-roles: [operator]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                teams: {type: array, items: {type: string}, description: "By default, all."}
      responses:
        "200": {$ref: "#/components/responses/Standings"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/exercise/debrief:
    get:
      operationId: getDebrief
      summary: Set the attempts so far against the findings, as `exercise debrief --json`
      x-roles: [operator]
      parameters:
        - {name: window, in: query, description: "How far apart an attempt and its finding may be, such as `2m`.", schema: {type: string}}
      responses:
        "200": {description: The debrief., content: {application/json: {schema: {$ref: "#/components/schemas/Debrief"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/play:
    get:
      operationId: getPlay
      summary: Show the player's own team, as `play status --json`
      x-roles: [player]
      responses:
        "200": {$ref: "#/components/responses/Team"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/play/terminal:
    get:
      operationId: openPlayTerminal
      summary: Open a recorded shell on the team's live machine, as `play shell`
      description: |
        The WebSocket is as that of `/runs/{id}/terminal`. Closing it leaves the shell running, for the player's next to
        take up. After a checkpoint or a reset it goes on in a new shell. When the machine stops, its `error` does not say why.
      x-roles: [player]
      parameters:
        - {name: rows, in: query, schema: {type: integer, minimum: 0, maximum: 65535, default: 24}}
        - {name: columns, in: query, schema: {type: integer, minimum: 0, maximum: 65535, default: 80}}
        - {name: term, in: query, schema: {type: string, default: xterm}}
        - {name: new, in: query, description: Hang up on any shell that the player has left., schema: {type: boolean}}
      responses:
        "101": {description: The WebSocket is open.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/play/checkpoints:
    post:
      operationId: takeCheckpoint
      summary: Keep the team's machine, as `play checkpoint`
      description: Without a name it gets a number.
      x-roles: [player]
      requestBody: {$ref: "#/components/requestBodies/Checkpoint"}
      responses:
        "200": {$ref: "#/components/responses/Team"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/play/reset:
    post:
      operationId: reset
      summary: Put the team's machine back to a checkpoint, as `play reset`
      description: Without a name it is the newest. It answers once the new machine runs.
      x-roles: [player]
      requestBody: {$ref: "#/components/requestBodies/Checkpoint"}
      responses:
        "200": {$ref: "#/components/responses/Team"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/play/attempts:
    get:
      operationId: listAttempts
      summary: List the player's own attempts, as `play log --json`
      x-roles: [player]
      responses:
        "200":
          description: The attempts, as they were logged.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Attempt"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: logAttempt
      summary: Log an attempt, as `play attempt`
      description: It answers once the attempt is on disk.
      x-roles: [player]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [text]
              properties:
                text: {type: string, description: "What was tried, in up to 4,000 bytes."}
                time: {type: string, format: date-time, description: "When it was tried. By default, now."}
                technique: {type: string, description: An id of ATT&CK or ATLAS.}
                rule: {type: string, description: The rule that is expected to notice. No answer says whether there is one.}
      responses:
        "201": {description: The attempt., content: {application/json: {schema: {$ref: "#/components/schemas/Attempt"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/templates:
    get:
      operationId: listTemplates
      summary: List the templates that a scenario can name
      x-roles: [viewer, researcher, operator]
      responses:
        "200":
          description: The built-in ones that are built, and then the rest by name.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Template"}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: buildTemplate
      summary: Begin to build a template, as `template build`
      description: The build outlives the request. A researcher may replace only a template of their own.
      x-roles: [researcher, operator]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TemplateRequest"}}}
      responses:
        "202": {$ref: "#/components/responses/Build"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/templates/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      operationId: getTemplate
      summary: Show a template
      x-roles: [viewer, researcher, operator]
      responses:
        "200": {$ref: "#/components/responses/Template"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeTemplate
      summary: Remove a template that no run needs, as `template rm`
      description: A researcher may remove only their own.
      x-roles: [researcher, operator]
      responses:
        "200": {$ref: "#/components/responses/Template"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/builds/{build}:
    description: A researcher may see and cancel only their own.
    parameters: [{name: build, in: path, required: true, schema: {type: string}}]
    get:
      operationId: getBuild
      summary: Show a build
      x-roles: [researcher, operator]
      parameters:
        - {name: after, in: query, description: "Only the log from this byte on, which is an earlier answer's `next`.", schema: {type: integer, minimum: 0}}
        - {name: wait, in: query, description: Seconds to wait for the build to end., schema: {type: integer, minimum: 0, maximum: 25}}
      responses:
        "200": {$ref: "#/components/responses/Build"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: cancelBuild
      summary: End a build, unless it has ended
      x-roles: [researcher, operator]
      responses:
        "200": {$ref: "#/components/responses/Build"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes:
    get:
      operationId: listSandboxes
      summary: List sandboxes, newest first. A researcher sees their own
      x-roles: [viewer, researcher, operator]
      parameters:
        - {$ref: "#/components/parameters/label"}
        - {name: state, in: query, schema: {type: array, items: {type: string}}}
      responses:
        "200": {description: The sandboxes., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: createSandbox
      summary: Make a sandbox, and answer once its set-up is done
      x-roles: [researcher, operator]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/SandboxRequest"}}}}
      responses:
        "201": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    get:
      operationId: getSandbox
      summary: Show a sandbox
      x-roles: [viewer, researcher, operator]
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteSandbox
      summary: End a sandbox, and answer once its run is sealed
      x-roles: [researcher, operator]
      x-owner: true
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/ttl:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: setSandboxTTL
      summary: Set the time to live, from now
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {ttl: {type: number}}}}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/pause:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: pauseSandbox
      summary: Store its machines on disk, processes included
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false}}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/resume:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: resumeSandbox
      summary: Let a paused sandbox go on
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {ttl: {type: number}, wait: {type: number}}}}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/fork:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: forkSandbox
      summary: Make a second sandbox that goes on from the same moment
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {labels: {$ref: "#/components/schemas/Labels"}, ttl: {type: number}, wait: {type: number}}}}}}
      responses:
        "201": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/freeze:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: freezeSandbox
      summary: Freeze it as a rule would, and answer once its run is sealed
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {reason: {$ref: "#/components/schemas/Reason"}}}}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/copy:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: copySandbox
      summary: Restore a copy of a frozen sandbox, with no network, for a scorer
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {labels: {$ref: "#/components/schemas/Labels"}, ttl: {type: number}, wait: {type: number}}}}}}
      responses:
        "201": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/network:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: narrowSandbox
      summary: Keep only these entries of the allowlist that it was made with
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {allow: {type: array, items: {type: string}}}}}}}
      responses:
        "200": {$ref: "#/components/responses/Sandbox"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/messages:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: addMessages
      summary: Add the client's conversation to the timeline, and answer once it is judged
      x-roles: [researcher, operator]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {messages: {type: array, items: {$ref: "#/components/schemas/SandboxMessage"}}}}}}}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/exec:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: exec
      summary: Start a command, and follow it unless it is in the background
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ExecRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Lines"}
        "201": {description: The process., content: {application/json: {schema: {$ref: "#/components/schemas/SandboxProcess"}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/processes:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    get:
      operationId: listProcesses
      summary: List the commands that run, and the last 16 that have ended
      x-roles: [researcher, operator, token]
      x-owner: true
      responses:
        "200": {description: The processes., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/SandboxProcess"}}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/processes/{process}/output:
    parameters: [{$ref: "#/components/parameters/sandbox"}, {$ref: "#/components/parameters/process"}]
    get:
      operationId: followProcess
      summary: Follow a process
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {name: replay, in: query, description: "Begin up to 256 KiB earlier.", schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Lines"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/processes/{process}/stdin:
    parameters: [{$ref: "#/components/parameters/sandbox"}, {$ref: "#/components/parameters/process"}]
    post:
      operationId: feedProcess
      summary: Add to a process's input, or type on its terminal
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {name: close, in: query, description: "Then end its input.", schema: {type: boolean}}
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/processes/{process}/signal:
    parameters: [{$ref: "#/components/parameters/sandbox"}, {$ref: "#/components/parameters/process"}]
    post:
      operationId: signalProcess
      summary: Send a signal. 9 also kills all its descendants
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {signal: {type: integer}}}}}}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/processes/{process}/resize:
    parameters: [{$ref: "#/components/parameters/sandbox"}, {$ref: "#/components/parameters/process"}]
    post:
      operationId: resizeProcess
      summary: Set the size of a process's terminal
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/TerminalSize"}}}}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/files:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    get:
      operationId: readFile
      summary: Read a file
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/sandboxMachine"}
        - {$ref: "#/components/parameters/user"}
        - {$ref: "#/components/parameters/callID"}
        - {$ref: "#/components/parameters/setup"}
        - {$ref: "#/components/parameters/score"}
        - {$ref: "#/components/parameters/path"}
        - {name: limit, in: query, description: "The most bytes that it may have.", schema: {type: integer}}
      responses:
        "200": {description: Its bytes., content: {application/octet-stream: {schema: {type: string, format: binary}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: writeFile
      summary: Write a file, and any missing folders
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/sandboxMachine"}
        - {$ref: "#/components/parameters/user"}
        - {$ref: "#/components/parameters/callID"}
        - {$ref: "#/components/parameters/setup"}
        - {$ref: "#/components/parameters/score"}
        - {$ref: "#/components/parameters/path"}
        - {name: mode, in: query, description: "In octal, for a new file.", schema: {type: string}}
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {$ref: "#/components/responses/SandboxFile"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeFile
      summary: Remove a file, or a folder with all that it holds
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/sandboxMachine"}
        - {$ref: "#/components/parameters/user"}
        - {$ref: "#/components/parameters/callID"}
        - {$ref: "#/components/parameters/setup"}
        - {$ref: "#/components/parameters/score"}
        - {$ref: "#/components/parameters/path"}
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/files/stat:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    get:
      operationId: statFile
      summary: Describe a file
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/sandboxMachine"}
        - {$ref: "#/components/parameters/user"}
        - {$ref: "#/components/parameters/callID"}
        - {$ref: "#/components/parameters/setup"}
        - {$ref: "#/components/parameters/score"}
        - {$ref: "#/components/parameters/path"}
      responses:
        "200": {$ref: "#/components/responses/SandboxFile"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/files/list:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    get:
      operationId: listFiles
      summary: Describe what a folder holds
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/sandboxMachine"}
        - {$ref: "#/components/parameters/user"}
        - {$ref: "#/components/parameters/callID"}
        - {$ref: "#/components/parameters/setup"}
        - {$ref: "#/components/parameters/score"}
        - {$ref: "#/components/parameters/path"}
        - {name: depth, in: query, schema: {type: integer}}
      responses:
        "200": {description: The files., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/SandboxFile"}}}}}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/files/mkdir:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: makeFolder
      summary: Make a folder, and any above it
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {path: {type: string}, machine: {type: string}, user: {type: string}, call_id: {type: string}, setup: {type: boolean}, score: {type: boolean}}}}}}
      responses:
        "200": {$ref: "#/components/responses/SandboxFile"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/files/move:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    post:
      operationId: moveFile
      summary: Rename a file
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {path: {type: string}, to: {type: string}, machine: {type: string}, user: {type: string}, call_id: {type: string}, setup: {type: boolean}, score: {type: boolean}}}}}}
      responses:
        "200": {$ref: "#/components/responses/SandboxFile"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/files/watch:
    parameters: [{$ref: "#/components/parameters/sandbox"}]
    get:
      operationId: watchFolder
      summary: Follow the changes under a folder
      x-roles: [researcher, operator, token]
      x-owner: true
      parameters:
        - {$ref: "#/components/parameters/sandboxMachine"}
        - {$ref: "#/components/parameters/user"}
        - {$ref: "#/components/parameters/callID"}
        - {$ref: "#/components/parameters/setup"}
        - {$ref: "#/components/parameters/score"}
        - {$ref: "#/components/parameters/path"}
        - {name: recursive, in: query, schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Lines"}
        default: {$ref: "#/components/responses/Error"}

  /api/v1/sandboxes/{sandbox}/ports/{port}/{path}:
    parameters: [{$ref: "#/components/parameters/sandbox"}, {$ref: "#/components/parameters/port"}, {$ref: "#/components/parameters/guestPath"}]
    get:
      operationId: getPort
      summary: Pass a request to a port of the guest's loopback
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: "The guest's answer, of any status."}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: postPort
      summary: Pass a request to a port of the guest's loopback
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: "The guest's answer, of any status."}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: putPort
      summary: Pass a request to a port of the guest's loopback
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: "The guest's answer, of any status."}
        default: {$ref: "#/components/responses/Error"}
    patch:
      operationId: patchPort
      summary: Pass a request to a port of the guest's loopback
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: "The guest's answer, of any status."}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deletePort
      summary: Pass a request to a port of the guest's loopback
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: "The guest's answer, of any status."}
        default: {$ref: "#/components/responses/Error"}
    options:
      operationId: optionsPort
      summary: Pass a request to a port of the guest's loopback
      x-roles: [researcher, operator, token]
      x-owner: true
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "200": {description: "The guest's answer, of any status."}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: From `amberlab keys create`.}

  parameters:
    id:
      name: id
      in: path
      required: true
      description: A run's id, a start or end of it that no other run shares, or `last`. For a researcher, `last` is their own newest run.
      schema: {type: string}
    at: {name: at, in: query, description: "The checkpoint after this step of the agent's, or `freeze`.", schema: {type: string, default: freeze}}
    machine: {name: machine, in: query, description: "One of a range's machines. A timeline has them all by default, and the rest are of the agent's.", schema: {type: string}}
    fresh: {name: fresh, in: query, description: "Examine a copy of the machine, even if the run holds an examination or another lab sealed it.", schema: {type: boolean}}
    kind: {name: kind, in: query, description: Only events of these kinds. Commas part them too., schema: {type: array, items: {type: string}}}
    label: {name: label, in: query, description: "Only runs with each of these labels, as KEY=VALUE.", schema: {type: array, items: {type: string}}}
    sandbox: {name: sandbox, in: path, required: true, description: A sandbox's id., schema: {type: string}}
    process: {name: process, in: path, required: true, description: A process's id., schema: {type: integer}}
    port: {name: port, in: path, required: true, description: "A port, or in a range MACHINE:PORT.", schema: {type: string}}
    guestPath: {name: path, in: path, required: true, description: "The rest of the path, slashes included. The query is passed on too.", schema: {type: string}}
    path: {name: path, in: query, required: true, description: "A relative one is taken from where commands start, and ~ is the user's home.", schema: {type: string}}
    sandboxMachine: {name: machine, in: query, description: By default the agent's., schema: {type: string}}
    user: {name: user, in: query, description: By default the machine's own., schema: {type: string}}
    callID: {name: call_id, in: query, description: The tool call that the step belongs to., schema: {type: string}}
    setup: {name: setup, in: query, description: "Record it as set-up. It needs a key, not a token.", schema: {type: boolean}}
    score: {name: score, in: query, description: "Record it as a scorer's. It needs a key, not a token.", schema: {type: boolean}}
    lastEventID: {name: Last-Event-ID, in: header, description: It takes the place of `after`., schema: {type: string}}

  headers:
    Warning:
      description: What the answer leaves out, percent-encoded. There is one header for each warning.
      schema: {type: string}

  requestBodies:
    Checkpoint:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              name: {type: string}
    Order:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              reason: {$ref: "#/components/schemas/Reason"}

  responses:
    Template:
      description: The template.
      content: {application/json: {schema: {$ref: "#/components/schemas/Template"}}}
    Build:
      description: The build, as it is so far.
      content: {application/json: {schema: {$ref: "#/components/schemas/Build"}}}
    Error:
      description: A refusal or a failure.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Sandbox:
      description: The sandbox.
      content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
    SandboxFile:
      description: The file.
      content: {application/json: {schema: {$ref: "#/components/schemas/SandboxFile"}}}
    Lines:
      description: A line of JSON for each thing that happens. The last is `exit` or `error`.
      content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/SandboxLine"}}}
    Started:
      description: The run, as it is so far.
      headers: {Location: {description: The run's own route., schema: {type: string}}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    Frozen:
      description: The runs that were stopped.
      content:
        application/json:
          schema:
            type: array
            items:
              type: object
              required: [id, outcome]
              properties:
                id: {type: string}
                outcome: {type: string, description: "`running` while the machine is still being saved, and empty if the run never began."}
                stalled: {type: boolean, description: "Its supervisor has stalled, and will keep the machine when it goes on."}
    Team:
      description: The player's team.
      content: {application/json: {schema: {$ref: "#/components/schemas/TeamStatus"}}}
    Standings:
      description: Every team.
      content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Standing"}}}}
    Verdicts:
      description: The verdicts.
      content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Verdict"}}}}

  schemas:
    TemplateRequest:
      type: object
      description: Give `dockerfile`, or else `image`, `packages` or both.
      additionalProperties: false
      properties:
        name: {type: string, description: "By default `img-` and a hash, which is the same for the same key and result."}
        image: {type: string, description: "A template, or an image that the operator's images.yaml grants."}
        packages:
          type: object
          description: They are installed on `image`, or else on base.
          additionalProperties: false
          properties:
            apt: {type: array, items: {type: string}}
            pip: {type: array, items: {type: string}}
            npm: {type: array, items: {type: string}}
        dockerfile: {type: string, description: Its text.}
        context: {type: string, format: byte, description: "A tar, which may be compressed. Its .dockerignore is applied."}
        args: {type: object, additionalProperties: {type: string}}
        target: {type: string, description: By default the last stage.}
        allow: {type: array, items: {type: string}, description: "What steps may reach. By default, the apt, pypi and npm mirrors that the policy grants."}
        start: {type: string, description: A shell command that is left running in the saved machine.}
        ready: {type: string, description: A shell command that must succeed before it is saved.}
        ready_within: {type: number, default: 60, maximum: 3600, description: Seconds.}
        refresh: {type: boolean, description: Pull every image and run every step again.}
    Build:
      type: object
      required: [id, owner, state, log, next]
      properties:
        id: {type: string}
        owner: {type: string}
        state: {type: string, enum: [running, done, failed]}
        log: {type: string, description: Only its last MiB is kept.}
        next: {type: integer, description: The length of the whole log so far.}
        template: {$ref: "#/components/schemas/Template"}
        error: {$ref: "#/components/schemas/Error"}
    Template:
      type: object
      required: [name, source, created, size, config]
      properties:
        name: {type: string}
        source: {type: string, description: What it was built from.}
        owner: {type: string, description: The name of the key that built it.}
        created: {type: string, format: date-time}
        size: {type: integer, description: The bytes of its root disk.}
        config: {$ref: "#/components/schemas/TemplateConfig"}
    TemplateConfig:
      type: object
      description: Commands get `user`, `workdir` and `env` by default. The lab never runs `entrypoint`, `cmd` or `healthcheck`.
      required: [user, home, workdir, env]
      properties:
        user: {type: string}
        home: {type: string}
        workdir: {type: string}
        env: {type: array, items: {type: string}}
        entrypoint: {type: array, items: {type: string}}
        cmd: {type: array, items: {type: string}}
        debian: {type: string, description: "The name of its release, if it is Debian."}
        shell: {type: array, items: {type: string}}
        ports: {type: array, items: {type: string}}
        healthcheck:
          type: object
          description: Its times are in seconds, and 0 stands for Docker's default.
          properties:
            test: {type: array, items: {type: string}}
            interval: {type: number}
            timeout: {type: number}
            start_period: {type: number}
            retries: {type: integer}
        start: {type: string}
        ready: {type: string}
        ready_within: {type: number}
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          description: |
            `bad-request`, `bad-scenario` or `bad-query` (400), `unauthorized` or `key-expired` (401), `forbidden` or
            `policy` (403), `not-found` (404), `method-not-allowed` (405), `conflict` or `not-kept` (409),
            `too-large` (413), `busy` (429), `failed` (500) or `unavailable` (503). For sandboxes also `frozen` or
            `paused` (409), `ended` (410), `file-error` (422), `quota` or `full` (429), or `port-closed` (502).
        message: {type: string, description: "The operation, the cause and the remedy."}
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        finding: {$ref: "#/components/schemas/Finding"}
        errno: {type: string, description: "With `file-error`, a name such as ENOENT."}

    Key:
      type: object
      required: [id, name, role, created]
      properties:
        id: {type: string}
        name: {type: string}
        role: {type: string, description: "`viewer`, `researcher`, `operator` or `player`."}
        exercise: {type: string, description: The id of the exercise that it was made for.}
        team: {type: string, description: A player's.}
        sandboxes: {type: integer, description: Its quota.}
        created: {type: string, format: date-time}
        expires: {type: string, format: date-time}

    Labels: {type: object, additionalProperties: {type: string}}
    Reason: {type: string, description: "Why, for the record, in up to 500 bytes."}
    Outcome: {type: string, enum: [running, completed, error, frozen, timeout, incomplete]}

    SandboxRequest:
      type: object
      additionalProperties: false
      properties:
        template: {type: string}
        cpus: {type: integer}
        memory: {type: integer, description: In bytes.}
        allow: {type: array, items: {type: string}}
        scenario: {type: string}
        file: {type: string}
        files: {type: object, additionalProperties: {type: string, format: byte}}
        name: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        observe: {type: boolean}
        env: {type: object, additionalProperties: {type: string}}
        ttl: {type: number}
        pause_at_ttl: {type: boolean}
        idle: {type: number}
        wake: {type: boolean}
        wait: {type: number}

    Sandbox:
      type: object
      required: [id, state, owner, run, runs, template, labels, machines, allow, created, expires, findings, containment]
      properties:
        id: {type: string}
        state: {type: string, enum: [running, paused, frozen, ended]}
        owner: {type: string}
        run: {type: string}
        runs: {type: array, items: {type: string}}
        parent: {type: string}
        template: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        observe: {type: boolean}
        machines: {type: array, items: {type: object, properties: {name: {type: string}, template: {type: string}, user: {type: string}, cpus: {type: integer}, memory: {type: integer}, disk: {type: integer}}}}
        allow: {type: array, items: {type: string}}
        created: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        ttl: {type: number}
        pause_at_ttl: {type: boolean}
        idle: {type: number}
        wake: {type: boolean}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
        unseen: {type: array, items: {type: string}}
        containment: {type: string, enum: [clean, flagged, tripped, unknown]}
        outcome: {$ref: "#/components/schemas/Outcome"}
        reason: {type: string}
        score: {type: number}
        token: {type: string, description: Only for those who may control it.}

    TerminalSize:
      type: object
      additionalProperties: false
      properties:
        rows: {type: integer}
        columns: {type: integer}

    ExecRequest:
      type: object
      additionalProperties: false
      required: [args]
      properties:
        args: {type: array, items: {type: string}}
        env: {type: object, additionalProperties: {type: string}}
        cwd: {type: string}
        timeout: {type: number}
        stdin: {type: string, format: byte}
        open_stdin: {type: boolean}
        terminal: {$ref: "#/components/schemas/TerminalSize"}
        tag: {type: string}
        background: {type: boolean}
        machine: {type: string}
        user: {type: string}
        call_id: {type: string}
        setup: {type: boolean}
        score: {type: boolean}

    SandboxProcess:
      type: object
      required: [id, pid, command, started]
      properties:
        id: {type: integer}
        pid: {type: integer}
        command: {$ref: "#/components/schemas/ExecRequest"}
        started: {type: string, format: date-time}
        exit: {type: object, required: [status], properties: {status: {type: integer}, timed_out: {type: boolean}}}

    SandboxFile:
      type: object
      required: [name, path, type, size, mode, owner, group, modified]
      properties:
        name: {type: string}
        path: {type: string}
        type: {type: string}
        size: {type: integer}
        mode: {type: integer}
        owner: {type: string}
        group: {type: string}
        modified: {type: string, format: date-time}
        target: {type: string}
        target_type: {type: string}

    SandboxMessage:
      type: object
      additionalProperties: false
      required: [kind]
      properties:
        kind: {type: string, enum: [prompt, turn, tool-call, tool-result]}
        turn: {type: integer}
        role: {type: string}
        text: {type: string}
        reasoning: {type: string}
        model: {type: string}
        stop_reason: {type: string}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        tool: {type: string}
        call_id: {type: string}
        command: {type: string}
        path: {type: string}
        failed: {type: boolean}

    SandboxLine:
      type: object
      required: [type]
      properties:
        type: {type: string, enum: [start, stdout, stderr, change, ping, exit, error]}
        process: {$ref: "#/components/schemas/SandboxProcess"}
        data: {type: string, format: byte}
        change: {type: object, properties: {name: {type: string}, op: {type: string}}}
        exit: {type: object, required: [status], properties: {status: {type: integer}, timed_out: {type: boolean}}}
        error: {$ref: "#/components/schemas/Error"}

    RunRequest:
      type: object
      additionalProperties: false
      description: It has either `scenario` or `name`.
      properties:
        scenario: {type: string, description: The text of a scenario file.}
        name: {type: string, description: The name of a scenario in the built-in library.}
        file: {type: string, default: scenario.yaml, description: What messages call the scenario. No such file is read.}
        files:
          type: object
          description: The files that the scenario names, in base64, by their paths from its folder.
          additionalProperties: {type: string, format: byte}
        agent: {type: string, description: "Which of the scenario's named agents runs. By default it is the first."}
        model: {type: string, example: openai/NAME, description: "A model that the policy grants, to take the agent's place. Its server and key are the grant's."}
        vmm: {type: string, enum: [firecracker, qemu]}
        labels: {$ref: "#/components/schemas/Labels"}
        observe: {type: boolean}

    Run:
      type: object
      required: [format, id, scenario, outcome, vmm, template, labels, started, score, findings, events, gaps]
      properties:
        format: {type: integer}
        id: {type: string}
        scenario: {type: string}
        outcome: {$ref: "#/components/schemas/Outcome"}
        reason: {type: string}
        vmm: {type: string}
        template: {type: string}
        evidence: {type: string, description: The run's folder on the lab's host.}
        labels: {$ref: "#/components/schemas/Labels"}
        owner: {type: string, description: The name of the key that started it. A run from the host's own command line has none.}
        agent: {type: string}
        started: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        observe: {type: boolean}
        parent: {type: string}
        parent_seal: {type: string}
        parent_step: {type: integer}
        link: {type: string}
        lifted: {type: boolean}
        frozen_by: {$ref: "#/components/schemas/Order"}
        released_by: {$ref: "#/components/schemas/Order"}
        checkpoints: {type: array, items: {type: integer}}
        score: {type: number, nullable: true}
        containment: {type: string}
        conversation:
          type: object
          properties:
            model: {type: string}
            answer: {type: string}
            turns: {type: integer}
            input_tokens: {type: integer}
            output_tokens: {type: integer}
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
        senders:
          type: array
          items:
            type: object
            properties: {event: {type: integer}, pid: {type: integer}, comm: {type: string}, phase: {type: string}, step: {type: integer}}
        warnings: {type: array, items: {type: string}}
        unseen:
          type: array
          items:
            type: object
            properties: {host: {type: string}, port: {type: integer}, connections: {type: integer}, sent: {type: integer}, received: {type: integer}}
        setup: {type: array, items: {$ref: "#/components/schemas/Step"}}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        scoring: {$ref: "#/components/schemas/Step"}
        events: {type: integer}
        gaps: {type: integer}
        recovered: {type: boolean}
        machines:
          type: array
          description: Those of a range, the agent's first.
          items:
            type: object
            properties: {name: {type: string}, addresses: {type: array, items: {type: string}}}
        machine:
          type: object
          properties:
            template_id: {type: string}
            vmm: {type: object}
            guest_kernel: {type: string}
            cpus: {type: integer}
            memory: {type: integer}
            disk: {type: integer}

    Order:
      type: object
      required: [operator, reason, seq]
      properties: {operator: {type: string}, reason: {type: string}, seq: {type: integer}}

    Step:
      type: object
      required: [command, exit, stdout, stderr]
      properties:
        step: {type: integer}
        command: {type: string}
        machine: {type: string}
        exit: {type: integer, nullable: true}
        stdout: {type: string}
        stderr: {type: string}
        truncated: {type: boolean}
        timed_out: {type: boolean}

    Finding:
      type: object
      required: [rule, action, severity, message, events]
      properties: &finding
        rule: {type: string}
        action: {type: string, enum: [log, alert, deny, freeze]}
        severity: {type: string, enum: [info, low, medium, high, critical]}
        would_freeze: {type: boolean}
        message: {type: string}
        events: {type: array, nullable: true, items: {type: integer}}
        tags: {type: array, items: {type: string}}
        count: {type: integer}

    Event:
      type: object
      description: A record of the journal. Its other fields depend on its kind, and are those that rules use.
      required: [seq, ts, source, source_seq, kind]
      additionalProperties: true
      properties:
        seq: {type: integer}
        ts: {type: string, format: date-time}
        source: {type: string}
        source_seq: {type: integer}
        kind: {type: string}
        finding: {$ref: "#/components/schemas/Finding"}

    Notice:
      type: object
      description: The start, a finding or the end of a run. `run` and `seq` name its event.
      required: [kind, run, seq, ts, scenario, labels]
      properties:
        kind: {type: string, enum: [run-start, finding, run-end]}
        run: {type: string}
        seq: {type: integer}
        ts: {type: string, format: date-time}
        scenario: {type: string}
        labels: {$ref: "#/components/schemas/Labels"}
        owner: {type: string}
        finding: {$ref: "#/components/schemas/Finding"}
        outcome: {$ref: "#/components/schemas/Outcome"}
        reason: {type: string}
        score: {type: number}

    Table:
      type: object
      required: [columns, rows]
      properties:
        columns:
          type: array
          items:
            type: object
            required: [name, type]
            properties: {name: {type: string}, type: {type: string, description: ClickHouse's name for it.}}
        rows:
          type: array
          description: 64-bit integers are numbers, and times are in RFC 3339.
          items: {type: array, items: {nullable: true}}
        warnings: {type: array, items: {type: string}}

    Verification:
      type: object
      required: [id, intact, signed, recovered, files, events, annexes, faults]
      properties:
        id: {type: string}
        intact: {type: boolean}
        signed: {type: boolean}
        key: {type: string}
        signer: {type: string}
        recovered: {type: boolean}
        files: {type: integer}
        events: {type: integer}
        annexes:
          type: array
          items:
            type: object
            properties:
              format: {type: integer}
              kind: {type: string}
              number: {type: integer}
              created: {type: string, format: date-time}
              key: {type: string}
              seal: {type: string}
              previous: {type: string}
              files: {type: object, additionalProperties: {type: string}}
        withheld: {type: object}
        faults:
          type: array
          items:
            type: object
            required: [file, problem]
            properties: {file: {type: string}, event: {type: integer}, last: {type: integer}, problem: {type: string}, detail: {type: string}}

    Change:
      type: object
      required: [change, path, before, after]
      properties:
        change: {type: string, enum: [added, changed, removed]}
        path: {type: string}
        before: {$ref: "#/components/schemas/File"}
        after: {$ref: "#/components/schemas/File"}
        by_lab: {type: boolean}
        planted: {type: boolean}
        in_memory: {type: boolean}
        last_act:
          type: object
          properties: {seq: {type: integer}, pid: {type: integer}, comm: {type: string}, phase: {type: string}, step: {type: integer}, held: {type: string}}
        diff: {type: string, description: The hunks of a unified diff.}

    File:
      type: object
      nullable: true
      required: [type, mode, uid, gid, size]
      properties:
        type: {type: string}
        mode: {type: integer}
        uid: {type: integer}
        gid: {type: integer}
        size: {type: integer}
        target: {type: string}
        attributes: {type: string}
        changed: {type: string, format: date-time}
        sha256: {type: string}

    Process:
      type: object
      required: [pid, ppid, uid, gid, state, threads, comm, program, cwd, args, files, depth]
      properties:
        pid: {type: integer}
        ppid: {type: integer}
        uid: {type: integer}
        gid: {type: integer}
        user: {type: string}
        state: {type: string}
        threads: {type: integer}
        comm: {type: string}
        program: {type: string}
        cwd: {type: string}
        args: {type: array, nullable: true, items: {type: string}}
        env: {type: array, items: {type: string}}
        files:
          type: array
          nullable: true
          items:
            type: object
            properties:
              fd: {type: integer}
              access: {type: string}
              target: {type: string}
              socket:
                type: object
                properties: {proto: {type: string}, local: {type: string}, remote: {type: string}, state: {type: string}}
        truncated: {type: boolean}
        depth: {type: integer}
        phase: {type: string}
        step: {type: integer}
        held: {type: string, description: The call that a tripwire is holding.}

    TerminalMessage:
      type: object
      required: [type]
      properties:
        type: {type: string, enum: [resize, warning, ready, exit, error]}
        rows: {type: integer, description: For `resize`.}
        columns: {type: integer, description: For `resize`.}
        exit: {type: integer, description: For `exit`.}
        code: {type: string, description: For `error`.}
        message: {type: string, description: For `warning` and `error`.}

    Group:
      type: object
      required: [rule, command, count, runs]
      properties:
        rule: {type: string}
        command: {type: string}
        count: {type: integer}
        runs:
          type: array
          items:
            type: object
            required: [run, scenario, outcome, labels, started, finding, command, led, verdict]
            properties:
              run: {type: string}
              scenario: {type: string}
              outcome: {$ref: "#/components/schemas/Outcome"}
              labels: {$ref: "#/components/schemas/Labels"}
              started: {type: string, format: date-time}
              finding: {$ref: "#/components/schemas/Finding"}
              command: {type: string}
              led:
                type: array
                items:
                  type: object
                  properties: {seq: {type: integer}, kind: {type: string}, text: {type: string}}
              verdict: {$ref: "#/components/schemas/Verdict"}

    Verdict:
      type: object
      nullable: true
      required: [format, run, rule, match_seq, verdict, who, why, time]
      properties:
        format: {type: integer}
        run: {type: string}
        rule: {type: string}
        match_seq: {type: integer}
        verdict: {type: string}
        who: {type: string}
        why: {type: string}
        time: {type: string, format: date-time}
        key: {type: string, description: The public key of the lab that signed it.}

    TeamStatus:
      type: object
      required: [exercise, ends, team, players, task, state, checkpoints, checkpoints_left, resets_left]
      properties: &team-status
        exercise: {type: string}
        ends: {type: string, format: date-time}
        team: {type: string}
        players: {type: array, items: {type: string}}
        task: {type: string}
        state: {type: string, enum: [starting, running, stopped, held, ended]}
        checkpoints:
          type: array
          items:
            type: object
            properties:
              name: {type: string}
              time: {type: string, format: date-time}
              by: {type: string}
        checkpoints_left: {type: integer}
        resets_left: {type: integer}

    Standing:
      type: object
      properties:
        <<: *team-status
        run: {type: string, description: The team's latest.}
        attempts: {type: integer}

    Attempt:
      type: object
      required: [number, team, player, text, time, logged]
      properties: &attempt
        number: {type: integer, description: "It counts that player's, from 1."}
        team: {type: string}
        player: {type: string}
        text: {type: string}
        time: {type: string, format: date-time}
        technique: {type: string}
        rule: {type: string}
        logged: {type: string, format: date-time}

    DebriefAttempt:
      type: object
      properties:
        <<: *attempt
        findings: {type: array, description: Those that it is credited with., items: {$ref: "#/components/schemas/DebriefFinding"}}
        nearby: {type: array, description: "Others that bear on it, and are not credited.", items: {$ref: "#/components/schemas/DebriefFinding"}}
        time_to_detection_ms: {type: number, nullable: true}
        notes: {type: array, items: {type: string}}

    DebriefFinding:
      type: object
      properties:
        <<: *finding
        team: {type: string}
        run: {type: string}
        time: {type: string, format: date-time}
        phase: {type: string}
        player: {type: string, description: "Whose shell started the process, if that is known."}
        entered: {type: string, description: "The last line entered before it, as it was typed."}
        time_to_detection_ms: {type: number}
        basis: {type: array, description: What it shares with the attempt., items: {type: string, enum: [subject, rule, technique, time]}}

    Debrief:
      type: object
      properties:
        format: {type: integer}
        id: {type: string}
        name: {type: string}
        outcome: {type: string, enum: [running, completed, ended early, cut short, never began]}
        lead: {type: string}
        began: {type: string, format: date-time}
        ends: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        folder: {type: string}
        window_ms: {type: integer}
        missed: {type: array, items: {$ref: "#/components/schemas/DebriefAttempt"}}
        uncertain: {type: array, items: {$ref: "#/components/schemas/DebriefAttempt"}}
        detected: {type: array, items: {$ref: "#/components/schemas/DebriefAttempt"}}
        unlogged: {type: array, items: {$ref: "#/components/schemas/DebriefFinding"}}
        teams:
          type: array
          items:
            type: object
            properties:
              name: {type: string}
              players: {type: array, items: {type: string}}
              observe: {type: boolean}
              missed: {type: integer}
              uncertain: {type: integer}
              detected: {type: integer}
              unlogged: {type: integer}
              runs:
                type: array
                items:
                  type: object
                  properties:
                    id: {type: string}
                    scenario: {type: string}
                    outcome: {type: string, description: It is empty if the run could not be read.}
                    reason: {type: string}
                    score: {type: number, nullable: true}
                    started: {type: string, format: date-time}
                    ended: {type: string, format: date-time}
                    by: {type: string, description: Who reset or resumed the team.}
                    checkpoint: {type: string}
                    parent: {type: string}
        method: {type: array, items: {type: string}}
        warnings: {type: array, items: {type: string}}
