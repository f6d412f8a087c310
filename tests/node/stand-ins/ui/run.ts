// agent-app's browser entry point imports these components. The tests render nothing.
function draw(): never {
  throw new Error('the stand-in for @tangle-network/ui cannot render')
}

export { draw as InlineToolItem, draw as RunRowShell }
