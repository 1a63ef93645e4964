// Prints the page at the URL that is the first argument.
const response = await fetch(Deno.args[0]);
console.log((await response.text()).trim());
