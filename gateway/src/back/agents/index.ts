/** The agents behind a gateway: their settings, and calls to them in whichever dialect they speak. */
export { type AgentReport, checkAgent, OnlyForCallers } from './check.ts';
export { type AgentConfig, agentSchema, agentSchemaWith } from './config.ts';
