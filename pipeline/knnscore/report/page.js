const axis = { automargin: true, fixedrange: true, gridcolor: "#edf0f5", zerolinecolor: "#c9d1de" };

for (const chart of document.querySelectorAll(".chart")) {
  const { data, layout } = JSON.parse(chart.dataset.figure);
  Plotly.newPlot(chart, data, {
    font: { family: "system-ui, sans-serif", size: 12, color: "#465166" },
    margin: { t: 8, r: 8, b: 8, l: 8 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    colorway: ["#2563eb", "#f59e0b", "#10b981", "#ef4444", "#8b5cf6", "#06b6d4", "#a16207", "#64748b"],
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true });
}
