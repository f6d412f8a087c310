export { InteractionRequestSchema } from './ask.ts'

// agent-app's model picker imports the rest. Reading a turn uses none of it.
export const harnessTypeSchema = { options: [] }

function pickModel(): never {
  throw new Error('the stand-in for @tangle-network/agent-interface knows no harnesses or models')
}

export {
  pickModel as harnessProviders,
  pickModel as harnessSupportsModel,
  pickModel as modelProvider,
  pickModel as preferredHarnessForModel,
  pickModel as snapHarnessToModel,
  pickModel as snapModelToHarness,
}
