schema: crewai.flow/v1
name: Declaration
state:
  type: dict
  default: {topic: coffee, rows: [1, 2, 3]}
methods:
  topic:
    start: true
    do: {call: expression, expr: state.topic + "s"}
  rows:
    listen: topic
    do:
      call: each
      in: state.rows
      do:
        - name: doubled
          action: {call: expression, expr: item * 2}
        - name: stamped
          if: outputs.doubled > 2
          action: {call: tool, ref: "parts:Stamp", with: {text: "row ${outputs.doubled}"}}
  choose:
    listen: rows
    router: true
    emit: [long, short]
    do: {call: expression, expr: "size(outputs.rows) > 2 ? 'long' : 'short'"}
  write:
    listen: long
    do:
      call: crew
      inputs: {about: "${outputs.topic}"}
      with:
        name: writers
        agents:
          writer: {role: Writer, goal: "Write on {about}", backstory: Old hand.}
        tasks:
          - {name: draft, description: "TASK-draft {about}", expected_output: Text, agent: writer}
  review:
    listen: {and: [write, rows]}
    do:
      call: agent
      with: {role: Critic, goal: g, backstory: b, input: "${outputs.write.raw} TASK-review"}
  finish:
    listen: review
    do:
      call: code
      ref: parts:joined
      with: {rows: "${outputs.rows}", review: "${outputs.review.raw}"}
