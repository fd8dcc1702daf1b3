# headrace test
plugin: ./processor.wasm
cases:
  - name: greets each name
    input: [Ada, Émilie]
    expect:
      output:
        success:
          - {content: "Hello, Ada!", attributes: {name: Ada}}
          - Hello, Émilie!

  - name: takes another greeting
    with: {greeting: Welcome}
    input: [Grace]
    expect:
      output:
        success: ["Welcome, Grace!"]

  - name: fails an empty record, and goes on
    input: ["", Ada]
    expect:
      output:
        success: ["Hello, Ada!"]
        failure: [{error: {kind: invalid, message: no name}}]
