/**
 * Private agents as the tools of an MCP server, for revision 2026-07-28 and the ones before it.
 *
 * Each A2A request is built afresh from a tool's arguments, so nothing else of the host can reach an agent. No argument
 * names a file or a URL, and no answer becomes a link that a host might follow.
 */
import { StdioServerTransport, serveStdio } from '@modelcontextprotocol/server/stdio';
import { messageOf } from '@tacet/shared/errors';
import { AgentTools, MAX_MESSAGE_BYTES, type McpOptions } from './server.ts';

export { type HttpMcp, mcpOverHttp } from './http.ts';
export { MAX_WAIT_MS, type McpOptions } from './server.ts';

/** Serves one host on standard input and output. `closed` resolves when it has gone. Agents' tasks then go on. */
export function mcpOverStdio(options: McpOptions): { closed: Promise<void>; close(): Promise<void> } {
  const tools = new AgentTools(options);
  const transport = new StdioServerTransport(process.stdin, process.stdout, { maxBufferSize: MAX_MESSAGE_BYTES });
  const onerror = (error: Error): void => options.warn(`MCP: ${messageOf(error).slice(0, 200)}`);
  const { close } = serveStdio(() => tools.server({ lasting: true }), { transport, onerror });
  const { onclose } = transport;
  const closed = new Promise<void>((resolve) => {
    transport.onclose = () => {
      // First, or the requests that the end aborts would count as cancelled.
      tools.close();
      onclose?.();
      resolve();
    };
  });
  return { closed, close };
}
