<doxygenlayout version="1.0">
  <navindex>
    <tab type="mainpage" visible="yes" title=""/>
    <tab type="modules" visible="yes" title="Library and ops" intro="The library by subject, and the ops by namespace."/>
    <tab type="pages" visible="yes" title="Manual" intro="The pages of docs/."/>
    <tab type="namespacelist" visible="yes" title="Namespaces" intro=""/>
    <tab type="classlist" visible="yes" title="Types" intro=""/>
  </navindex>
</doxygenlayout>
