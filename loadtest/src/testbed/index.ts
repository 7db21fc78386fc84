/**
 * The testbed sets observers on tacet's traffic and reports what they learn and what hiding it costs.
 * Bring your own workflows, observers and shapers. A seed fixes all but the live traffic, which is real.
 */
export type { Variation } from './frontier.ts';
export type {
  Call,
  Content,
  Features,
  Message,
  Observer,
  ProfileName,
  Shaper,
  ShaperContext,
  Trace,
  TraceEvent,
  Workflow,
} from './model.ts';
export { trafficObserver } from './observe/features.ts';
export type { Part, TestbedOptions } from './plan.ts';
export { toMarkdown } from './report/markdown.ts';
export type { Evaluation, FrontierPoint, Insider, Results, WorkloadPrice } from './results.ts';
export { runTestbed } from './run.ts';
export { type ReadOptions, readWorkflows } from './workload/read.ts';
